//! Small inputs of the kinds that have broken other libraries, with their right answers.

use quantlane::{Activation, Overflow, ScatterMode};

use crate::framework::{Tensor, assert_gives, run};
use crate::host::DType::{self, F32, I16, U8};
use crate::host::Host;
use crate::op::{MODES, Op, Params, qparams};

in_both_frameworks!(
    a_shared_transposed_tensor_keeps_its_order,
    the_stride_of_a_unit_axis_is_ignored,
    both_sides_broadcast,
    saturation_survives_the_minimum,
    relu_keeps_nan_and_negative_zero,
    leaky_relu_is_not_a_maximum,
    scatter_modes_differ,
    scatter_takes_negative_and_maximal_indices,
    a_fused_relu_floors_at_the_zero_point,
    leftover_rows_are_padded,
    quantize_rounds_ties_to_even,
    quantize_divides,
    quantize_saturates,
);

/// Repeats an elementwise case, so that each value lands in both a vector body and a tail.
#[track_caller]
fn assert_at_every_length<T: Tensor>(op: &Op, inputs: &[Host], expected: &Host) {
    for len in 1..=130 {
        let inputs: Vec<_> = inputs.iter().map(|input| input.cycled(len)).collect();
        assert_gives::<T>(op, &inputs, &expected.cycled(len));
    }
}

fn a_shared_transposed_tensor_keeps_its_order<T: Tensor>() {
    let host = Host::new(F32, [1, 5, 8], -20..20);
    let kept = T::new(&host);
    let y = run(&Op::Relu, &[kept.transpose(1, 2)]);
    assert_eq!(y.values[..5], [0.0, 0.0, 0.0, 4.0, 12.0]);
    assert_eq!(kept.read(), host);
}

fn the_stride_of_a_unit_axis_is_ignored<T: Tensor>() {
    let a = T::new(&Host::new(U8, [2, 3, 1], 0..6)).transpose(1, 2);
    let difference = run(
        &Op::WideningSub(Overflow::Wrap),
        &[a, T::new(&Host::row(U8, [1]))],
    );
    assert_eq!(difference, Host::new(I16, [2, 1, 3], -1..5));
}

fn both_sides_broadcast<T: Tensor>() {
    let inputs = [
        Host::new(U8, [1, 2, 1], [10, 200]),
        Host::row(U8, [1, 20, 255]),
    ];
    let expected = Host::new(I16, [1, 2, 3], [9, -10, -245, 199, 180, -55]);
    assert_gives::<T>(&Op::WideningSub(Overflow::Wrap), &inputs, &expected);
}

fn saturation_survives_the_minimum<T: Tensor>() {
    let inputs = [[0, -32768, 255], [-32768, 1, -32768]].map(|row| Host::row(I16, row));
    for (overflow, expected) in [
        (Overflow::Saturate, [32767, -32768, 32767]),
        (Overflow::Wrap, [-32768, 32767, -32513]),
    ] {
        assert_at_every_length::<T>(
            &Op::WideningSub(overflow),
            &inputs,
            &Host::row(I16, expected),
        );
    }
}

fn relu_keeps_nan_and_negative_zero<T: Tensor>() {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    for dtype in DType::FLOATS {
        let x = [Host::row(dtype, [nan, -3.0, inf, -inf, 2.0, -0.0, 0.0])];
        let expected = Host::row(dtype, [nan, 0.0, inf, 0.0, 2.0, -0.0, 0.0]);
        assert_at_every_length::<T>(&Op::Relu, &x, &expected);
        assert_at_every_length::<T>(&Op::LeakyRelu(0.0), &x, &expected);
    }
}

fn leaky_relu_is_not_a_maximum<T: Tensor>() {
    for dtype in DType::FLOATS {
        let x = [Host::row(dtype, [-2, 3])];
        assert_at_every_length::<T>(&Op::LeakyRelu(4.0), &x, &Host::row(dtype, [-8, 3]));
        assert_at_every_length::<T>(&Op::LeakyRelu(-0.5), &x, &Host::row(dtype, [1, 3]));
    }
}

fn scatter_modes_differ<T: Tensor>() {
    let inputs = [Host::row(F32, [10, 20, 30]), Host::row(F32, [1, 4])];
    for (mode, last) in MODES.into_iter().zip([4, 35, 5]) {
        assert_gives::<T>(
            &Op::scatter(2, &[2, 2], mode),
            &inputs,
            &Host::row(F32, [10, 20, last]),
        );
    }
}

fn scatter_takes_negative_and_maximal_indices<T: Tensor>() {
    let inputs = [Host::row(F32, [0; 256]), Host::row(F32, [7])];
    let expected = Host::row(F32, [0; 255].into_iter().chain([7]));
    for (index, index_dtype) in [(-1, DType::I32), (-1, DType::I64), (255, U8)] {
        let op = Op::Scatter {
            dim: 2,
            index: vec![index],
            index_dtype,
            mode: ScatterMode::Add,
        };
        assert_gives::<T>(&op, &inputs, &expected);
    }
}

fn a_fused_relu_floors_at_the_zero_point<T: Tensor>() {
    let inputs = [[11, 13, 15, 0, 255], [20, 20, 20, 0, 255]].map(|row| Host::row(U8, row));
    let params = [
        qparams(U8, 0.5, 10),
        qparams(U8, 0.25, 20),
        qparams(U8, 1.0, 5),
    ];
    for (activation, floor) in [(Activation::None, 0), (Activation::Relu, 5)] {
        let expected = Host::row(U8, [6, 6, 8, floor, 186]);
        assert_at_every_length::<T>(&Op::QuantizedAdd(params, activation), &inputs, &expected);
    }
}

fn leftover_rows_are_padded<T: Tensor>() {
    let expected = Host::new(
        U8,
        [1, 2, 8],
        [1, 3, 5, 7, 2, 4, 6, 8, 9, 0, 0, 0, 10, 0, 0, 0],
    );
    assert_gives::<T>(
        &Op::Interleave,
        &[Host::new(U8, [1, 5, 2], 1..=10)],
        &expected,
    );
}

#[track_caller]
fn assert_quantizes<T: Tensor>(x: &[f32], scale: f32, zero_point: i32, codes: &[u8]) {
    let op = Op::Quantize(Params::Tensor(qparams(U8, scale, zero_point)));
    assert_at_every_length::<T>(
        &op,
        &[Host::row(F32, x.to_vec())],
        &Host::row(U8, codes.to_vec()),
    );
}

fn quantize_rounds_ties_to_even<T: Tensor>() {
    assert_quantizes::<T>(
        &[0.125, 0.375, 0.625, -0.125, -0.375],
        0.25,
        11,
        &[11, 13, 13, 11, 9],
    );
}

fn quantize_divides<T: Tensor>() {
    assert_quantizes::<T>(&[1.55], 0.1, 0, &[15]);
}

fn quantize_saturates<T: Tensor>() {
    let x = [3e9, -3e9, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    assert_quantizes::<T>(&x, 1.0, 7, &[255, 0, 255, 0, 7]);
}
