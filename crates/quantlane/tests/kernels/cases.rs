//! Small inputs of the kinds that break other libraries, with their right answers spelled out.

use quantlane::{
    Activation, Context, Overflow, QParams, Quantized, ScatterMode, View, ViewMut, bf16, f16,
};

use crate::check::rectify::{Scale, naive_leaky_relu};
use crate::support::{Value, assert_array, assert_same, contexts};

fn cycle<T: Copy>(values: &[T], len: usize) -> Vec<T> {
    values.iter().copied().cycle().take(len).collect()
}

/// Repeats the operands to every length up to 130, so that each value meets a vector's body and
/// its tail.
#[track_caller]
fn at_every_length<A: Value, B: Value, T: Value>(
    a: &[A],
    b: &[B],
    expected: &[T],
    op: impl Fn(&Context, View<A>, View<B>) -> quantlane::Result<quantlane::Array<T>>,
) {
    for cx in contexts() {
        for len in 1..=130 {
            let (a, b) = (cycle(a, len), cycle(b, len));
            let result = op(&cx, a[..].into(), b[..].into()).unwrap();
            assert_array(result, &[len], &cycle(expected, len));
        }
    }
}

const UNUSED: &[u8] = &[0];

#[test]
fn a_transposed_input_is_not_reordered() {
    let data = Vec::from_iter(-20..20);
    let x = View::strided(&data, 0, &[8, 5], &[1, 8]).unwrap();
    for cx in contexts() {
        assert_eq!(
            quantlane::relu(&cx, &x).unwrap().into_vec()[..5],
            [0, 0, 0, 4, 12]
        );
    }
}

#[test]
fn the_stride_of_a_unit_axis_is_ignored() {
    let a = View::strided(&[0u8, 1, 2, 3, 4, 5], 0, &[2, 1, 3], &[3, 1, 1]).unwrap();
    for cx in contexts() {
        let d = quantlane::widening_sub(&cx, &a, &View::from(&[1u8]), Overflow::Wrap).unwrap();
        assert_array(d, &[2, 1, 3], &[-1, 0, 1, 2, 3, 4]);
    }
}

#[test]
fn both_operands_broadcast() {
    let a = View::new(&[10u8, 200], &[2, 1]).unwrap();
    let b = View::new(&[1u8, 20, 255], &[1, 3]).unwrap();
    for cx in contexts() {
        let d = quantlane::widening_sub(&cx, &a, &b, Overflow::Wrap).unwrap();
        assert_array(d, &[2, 3], &[9, -10, -245, 199, 180, -55]);
    }
}

#[test]
fn saturation_does_not_negate() {
    for (overflow, expected) in [
        (Overflow::Saturate, [32767, -32768, 32767]),
        (Overflow::Wrap, [-32768, 32767, -32513]),
    ] {
        at_every_length(
            &[0i16, -32768, 255],
            &[-32768i16, 1, -32768],
            &expected,
            |cx, a, b| quantlane::widening_sub(cx, &a, &b, overflow),
        );
    }
}

#[test]
fn relu_keeps_nan_and_negative_zero() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let (x, y) = (
        [nan, -3.0, inf, -inf, 2.0, -0.0, -nan],
        [nan, 0.0, inf, 0.0, 2.0, -0.0, nan],
    );
    at_every_length(&x, UNUSED, &y, |cx, x, _| quantlane::relu(cx, &x));
    at_every_length(&x, UNUSED, &y, |cx, x, _| {
        quantlane::leaky_relu(cx, &x, 0.0)
    });
}

#[test]
fn leaky_relu_is_not_a_maximum() {
    for (slope, y) in [(4.0, [-8.0, 3.0]), (-0.5, [1.0, 3.0])] {
        at_every_length(&[-2.0f32, 3.0], UNUSED, &y, |cx, x, _| {
            quantlane::leaky_relu(cx, &x, slope)
        });
    }
}

#[test]
fn leaky_relu_is_right_for_every_half() {
    fn check<T: Scale>() {
        let x = Vec::from_iter((0..=u16::MAX).map(bytemuck::cast::<u16, T>));
        for (cx, slope) in contexts().flat_map(|cx| [0.0, 0.1, -3.0].map(|slope| (cx, slope))) {
            let y = quantlane::leaky_relu(&cx, &x[..].into(), slope).unwrap();
            assert_same(&y.into_vec(), &naive_leaky_relu(&x, slope));
        }
    }
    check::<f16>();
    check::<bf16>();
}

#[test]
fn the_scatter_modes_differ() {
    let modes = [
        (ScatterMode::Overwrite, 4),
        (ScatterMode::Add, 35),
        (ScatterMode::ZeroThenAdd, 5),
    ];
    let (index, updates) = (View::from(&[2u32, 2]), View::from(&[1, 4]));
    for (cx, (mode, last)) in contexts().flat_map(|cx| modes.map(|mode| (cx, mode))) {
        let y = quantlane::scatter(&cx, &View::from(&[10, 20, 30]), 0, &index, &updates, mode);
        assert_eq!(y.unwrap().into_vec(), [10, 20, last]);
    }
}

#[test]
fn the_largest_u8_is_an_ordinary_index() {
    let (mut x, cx) = ([0i32; 256], Context::new().unwrap());
    let (index, updates) = (View::from(&[255u8]), View::from(&[7]));
    quantlane::scatter_inplace(
        &cx,
        &mut ViewMut::from(&mut x),
        0,
        &index,
        &updates,
        ScatterMode::Add,
    )
    .unwrap();
    assert_eq!(x[255], 7);
}

#[test]
fn a_fused_relu_floors_at_the_zero_point() {
    let [pa, pb, output] =
        [(0.5, 10), (0.25, 20), (1.0, 5)].map(|(s, z)| QParams::u8(s, z).unwrap());
    for (activation, sum) in [
        (Activation::None, [6, 6, 8, 0, 186]),
        (Activation::Relu, [6, 6, 8, 5, 186]),
    ] {
        at_every_length(
            &[11u8, 13, 15, 0, 255],
            &[20u8, 20, 20, 0, 255],
            &sum,
            |cx, a, b| {
                let (a, b) = (Quantized::new(a, pa), Quantized::new(b, pb));
                quantlane::quantized_add(cx, &a, &b, output, activation).map(Quantized::into_codes)
            },
        );
    }
}

#[test]
fn leftover_rows_interleave_with_zeros() {
    let x = View::new(&[1u8, 2, 3, 4, 5, 6, 7, 8, 9, 10], &[5, 2]).unwrap();
    for cx in contexts() {
        let expected = [1, 3, 5, 7, 2, 4, 6, 8, 9, 0, 0, 0, 10, 0, 0, 0];
        assert_array(
            quantlane::interleave_4x4(&cx, &x).unwrap(),
            &[2, 8],
            &expected,
        );
    }
}

#[test]
fn quantize_divides_rounds_to_even_and_saturates() {
    let inf = f32::INFINITY;
    let cases: [(&[f32], _, _, &[u8]); 3] = [
        (
            &[0.125, 0.375, 0.625, -0.125, -0.375],
            0.25,
            11,
            &[11, 13, 13, 11, 9],
        ),
        (&[1.55], 0.1, 0, &[15]),
        (
            &[3e9, -3e9, inf, -inf, f32::NAN],
            1.0,
            7,
            &[255, 0, 255, 0, 7],
        ),
    ];
    for (x, scale, zero, codes) in cases {
        let params = QParams::u8(scale, zero).unwrap();
        at_every_length(x, UNUSED, codes, |cx, x, _| {
            quantlane::quantize(cx, &x, params).map(Quantized::into_codes)
        });
    }
}

#[test]
fn quantized_images_stay_channels_last() {
    let (cx, params) = (Context::new().unwrap(), QParams::u8(1.0, 0).unwrap());
    let stored = Vec::from_iter(0..12u8);
    let x = Quantized::new(
        View::strided(&stored, 0, &[1, 3, 2, 2], &[12, 1, 6, 3]).unwrap(),
        params,
    );
    let sum = quantlane::quantized_add(&cx, &x, &x, params, Activation::None)
        .unwrap()
        .into_codes();
    assert!(sum.is_channels_last());
    assert_eq!(
        sum.clone().into_storage(),
        Vec::from_iter((0..24).step_by(2))
    );
    assert_eq!(sum.into_vec(), [0, 6, 12, 18, 2, 8, 14, 20, 4, 10, 16, 22]);
}
