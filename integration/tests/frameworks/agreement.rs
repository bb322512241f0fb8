//! Every operation against the built-ins, over all its types and all layouts.

use quantlane::{Activation, AxisQParams, Overflow};

use crate::builtin::builtin;
use crate::framework::{Tensor, run};
use crate::host::DType::{self, F32, F64, I8, I16, I32, I64, U8, U32};
use crate::host::Shape;
use crate::layouts::Layout;
use crate::op::{MODES, Op, Params, qparams};

in_both_frameworks!(
    relu,
    leaky_relu,
    quantize_dequantize_and_quantized_relu,
    widening_sub,
    quantized_add_and_sub,
    quantized_add_and_sub_with_inexact_scales,
    scatter,
    scatter_with_each_index_type,
    interleave_and_deinterleave,
    tensors_large_enough_for_threads,
);

/// Rows with both a vector body and a tail, then the empty shapes.
const SHAPES: [Shape; 4] = [[2, 5, 37], [1, 1, 1], [2, 0, 3], [2, 3, 0]];

const BROADCASTS: [(Shape, Shape); 6] = [
    ([2, 3, 37], [2, 3, 37]),
    ([2, 11, 3], [1, 1, 3]),
    ([1, 1, 1], [2, 3, 37]),
    ([2, 3, 1], [1, 1, 37]),
    ([2, 0, 3], [1, 1, 3]),
    ([2, 3, 1], [2, 3, 0]),
];

/// The operands in each layout: all alike, and then each in a different one.
fn arrangements<T: Tensor>(
    operands: &[(DType, Shape)],
) -> impl Iterator<Item = (Vec<Layout>, Vec<T>)> {
    let count = Layout::ALL.len();
    let steps: &[usize] = if operands.len() == 1 { &[0] } else { &[0, 3] };
    let choices = steps
        .iter()
        .flat_map(move |step| (0..count).map(move |first| (first, step)));
    choices.map(move |(first, step)| {
        let operand = |(i, &(dtype, shape)): (usize, &(DType, Shape))| {
            let layout = Layout::ALL[(first + i * step) % count];
            (
                layout,
                layout.sample::<T>(dtype, shape, (first * count + i) as u64),
            )
        };
        operands.iter().enumerate().map(operand).unzip()
    })
}

fn assert_agrees<T: Tensor>(op: &Op, operands: &[(DType, Shape)]) {
    for (layouts, inputs) in arrangements::<T>(operands) {
        let expected = builtin(op, &inputs).read();
        assert_eq!(
            run(op, &inputs),
            expected,
            "{op:?} of {operands:?}, {layouts:?}"
        );
        // What writing to an overlapping tensor does is up to each framework's tests.
        if op.has_inplace() && !layouts[0].overlaps() {
            let mut inputs = inputs;
            let (x, others) = inputs.split_first_mut().unwrap();
            x.ours_inplace(op, others).unwrap();
            assert_eq!(
                x.read(),
                expected,
                "{op:?} in place, of {operands:?}, {layouts:?}"
            );
        }
    }
}

fn relu<T: Tensor>() {
    for dtype in T::supported(&[I8, I16, I32]).chain(DType::FLOATS) {
        for shape in SHAPES {
            assert_agrees::<T>(&Op::Relu, &[(dtype, shape)]);
        }
    }
}

fn leaky_relu<T: Tensor>() {
    for shape in SHAPES {
        for dtype in DType::FLOATS {
            for slope in [0.0, 0.25, 4.0, -0.5] {
                assert_agrees::<T>(&Op::LeakyRelu(slope), &[(dtype, shape)]);
            }
        }
        // candle rounds the slope to a half type before it multiplies, so 0.1 is for the wide ones.
        for dtype in [F32, F64] {
            assert_agrees::<T>(&Op::LeakyRelu(0.1), &[(dtype, shape)]);
        }
    }
}

fn quantize_dequantize_and_quantized_relu<T: Tensor>() {
    for dtype in T::supported(&[U8, I8]) {
        for shape in SHAPES {
            let per_tensor = [0.25, 0.1].map(|scale| Params::Tensor(qparams(dtype, scale, 11)));
            let per_axis = (0..3).filter(|&axis| shape[axis] > 0).map(|axis| {
                let slices =
                    (1..=shape[axis] as i32).map(|i| qparams(dtype, 0.05 * i as f32, 3 * i));
                Params::Axis(AxisQParams::new(axis, slices).unwrap())
            });
            for params in per_tensor.into_iter().chain(per_axis) {
                assert_agrees::<T>(&Op::Quantize(params.clone()), &[(F32, shape)]);
                assert_agrees::<T>(&Op::Dequantize(params.clone()), &[(dtype, shape)]);
                assert_agrees::<T>(&Op::QuantizedRelu(params), &[(dtype, shape)]);
            }
        }
    }
}

fn widening_sub<T: Tensor>() {
    for (a_type, b_type) in [(U8, U8), (U8, I16), (I16, U8), (I16, I16)] {
        for overflow in [Overflow::Wrap, Overflow::Saturate] {
            for (a, b) in BROADCASTS {
                assert_agrees::<T>(&Op::WideningSub(overflow), &[(a_type, a), (b_type, b)]);
            }
        }
    }
}

fn additions(dtype: DType, [a, b, out]: [f32; 3]) -> impl Iterator<Item = Op> {
    let params = [
        qparams(dtype, a, 10),
        qparams(dtype, b, 100),
        qparams(dtype, out, 45),
    ];
    [Activation::None, Activation::Relu]
        .into_iter()
        .flat_map(move |activation| {
            [
                Op::QuantizedAdd(params, activation),
                Op::QuantizedSub(params, activation),
            ]
        })
}

/// With powers of two for scales neither side has a rounding error, so even the ties must agree.
fn quantized_add_and_sub<T: Tensor>() {
    for dtype in T::supported(&[U8, I8]) {
        for op in additions(dtype, [0.5, 0.25, 0.5]) {
            for (a, b) in BROADCASTS {
                assert_agrees::<T>(&op, &[(dtype, a), (dtype, b)]);
            }
        }
    }
}

/// The built-ins round at other steps than ours, which may tip a sum that is almost a tie.
fn quantized_add_and_sub_with_inexact_scales<T: Tensor>() {
    for dtype in T::supported(&[U8, I8]) {
        for op in additions(dtype, [0.0371, 0.0219, 0.0613]) {
            for (layouts, inputs) in arrangements::<T>(&[(dtype, [2, 9, 65]); 2]) {
                let (ours, theirs) = (
                    run(&op, &inputs).values,
                    builtin(&op, &inputs).read().values,
                );
                approx::assert_abs_diff_eq!(ours[..], theirs[..], epsilon = 1.0);
                let tipped = ours.iter().zip(&theirs).filter(|(a, b)| a != b).count();
                assert!(
                    tipped * 100 <= ours.len(),
                    "{op:?}, {layouts:?}: {tipped} codes differ"
                );
            }
        }
    }
}

fn scatter<T: Tensor>() {
    let calls: [(Shape, usize, &[i64]); 6] = [
        ([4, 2, 19], 0, &[3, 0, -1]),
        ([2, 5, 19], 1, &[1, 4, 1, -5, 1, 2]),
        ([2, 3, 19], 2, &[18, 0, 7, -12]),
        ([2, 3, 4], 1, &[]),
        ([2, 3, 0], 1, &[2, 2]),
        ([0, 3, 2], 1, &[0]),
    ];
    for dtype in [U8, I16, I32, I64].into_iter().chain(DType::FLOATS) {
        for mode in MODES {
            for (x, dim, index) in calls {
                let mut updates = x;
                updates[dim] = index.len();
                assert_agrees::<T>(
                    &Op::scatter(dim, index, mode),
                    &[(dtype, x), (dtype, updates)],
                );
            }
        }
    }
}

fn scatter_with_each_index_type<T: Tensor>() {
    for index_dtype in [U8, U32, I32, I64] {
        for mode in MODES {
            let op = Op::Scatter {
                dim: 1,
                index: vec![199, 0, 128, 199],
                index_dtype,
                mode,
            };
            assert_agrees::<T>(&op, &[(F32, [1, 200, 3]), (F32, [1, 4, 3])]);
        }
    }
}

fn interleave_and_deinterleave<T: Tensor>() {
    for dtype in T::supported(&DType::ALL) {
        for shape @ [batch, rows, columns] in SHAPES.into_iter().chain([[1, 8, 16], [2, 7, 3]]) {
            assert_agrees::<T>(&Op::Interleave, &[(dtype, shape)]);
            let interleaved = [batch, rows.div_ceil(4), 4 * columns];
            assert_agrees::<T>(&Op::Deinterleave(rows), &[(dtype, interleaved)]);
        }
    }
}

fn tensors_large_enough_for_threads<T: Tensor>() {
    const SHAPE: Shape = [2, 301, 499];
    let index: Vec<_> = (0..301).map(|i| i * i % 301).collect();
    let calls = [
        (Op::LeakyRelu(0.25), F32, 1),
        (Op::WideningSub(Overflow::Saturate), I16, 2),
        (additions(U8, [0.5, 0.25, 0.5]).next().unwrap(), U8, 2),
        (Op::scatter(1, &index, quantlane::ScatterMode::Add), F32, 2),
        (Op::Interleave, I16, 1),
    ];
    for (op, dtype, arity) in calls {
        let inputs: Vec<T> = (0..arity)
            .map(|seed| Layout::Narrowed.sample(dtype, SHAPE, seed))
            .collect();
        assert!(
            run(&op, &inputs) == builtin(&op, &inputs).read(),
            "{}",
            op.name()
        );
    }
}
