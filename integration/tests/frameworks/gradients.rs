//! Our gradients against the built-ins' and against finite differences.

use approx::assert_abs_diff_eq;

use crate::builtin::builtin;
use crate::framework::{Binary, Tensor};
use crate::host::{DType, Host, Shape};
use crate::layouts::Layout;
use crate::op::{MODES, Op};

in_both_frameworks!(
    match_the_builtins,
    match_finite_differences,
    at_zero_are_the_slope,
    reach_the_only_tracked_operand,
    sum_when_a_tensor_is_both_operands,
);

/// The differentiable operations, with the shapes of their operands.
fn calls() -> Vec<(Op, Vec<Shape>)> {
    let mut calls = vec![
        (Op::Relu, vec![[2, 3, 5]]),
        (Op::LeakyRelu(0.25), vec![[2, 3, 5]]),
        (Op::LeakyRelu(4.0), vec![[2, 3, 5]]),
        (Op::LeakyRelu(-0.5), vec![[2, 3, 5]]),
        (Op::Interleave, vec![[2, 5, 3]]),
        (Op::Deinterleave(5), vec![[2, 2, 12]]),
    ];
    for mode in MODES {
        calls.push((Op::scatter(0, &[2, -1], mode), vec![[3, 2, 2], [2, 2, 2]]));
        calls.push((
            Op::scatter(1, &[3, 0, -1, 3], mode),
            vec![[2, 4, 3], [2, 4, 3]],
        ));
        calls.push((Op::scatter(2, &[1, 1, 0], mode), vec![[2, 2, 4], [2, 2, 3]]));
    }
    calls
}

/// Gives each element its own weight, so that a gradient in the wrong place shows.
fn weigh<T: Tensor>(y: &T) -> T {
    y.binary(
        Binary::Mul,
        &y.constant(&Host::sample(y.dtype(), y.shape(), 99)),
    )
}

fn ours<T: Tensor>(op: &Op, inputs: &[T]) -> T {
    weigh(&T::ours(op, inputs).unwrap())
}

fn match_the_builtins<T: Tensor>() {
    // candle's `unfold` has no gradient of its own.
    let layouts = Layout::ALL
        .into_iter()
        .filter(|layout| !matches!(layout, Layout::Overlapping));
    for layout in layouts {
        for dtype in DType::FLOATS {
            for (op, shapes) in calls() {
                let base =
                    |(&shape, seed)| Host::smooth(layout.base(shape), seed).with_dtype(dtype);
                let bases: Vec<_> = shapes.iter().zip(0..).map(base).collect();
                let views = |bases: &[T]| -> Vec<T> {
                    bases
                        .iter()
                        .zip(&shapes)
                        .map(|(base, &shape)| layout.view(base, shape))
                        .collect()
                };
                let found = T::gradients(&bases, |bases| ours(&op, &views(bases)));
                let expected = T::gradients(&bases, |bases| weigh(&builtin(&op, &views(bases))));
                assert_eq!(found, expected, "{op:?}, {dtype:?}, {layout:?}");
            }
        }
    }
}

fn match_finite_differences<T: Tensor>() {
    const STEP: f64 = 1e-4;
    for (op, shapes) in calls() {
        let inputs: Vec<_> = shapes
            .iter()
            .zip(0..)
            .map(|(&shape, seed)| Host::smooth(shape, seed))
            .collect();
        let loss = |operand: usize, element: usize, step: f64| -> f64 {
            let mut inputs = inputs.clone();
            inputs[operand].values[element] += step;
            ours(&op, &inputs.iter().map(T::new).collect::<Vec<_>>())
                .read()
                .values
                .iter()
                .sum()
        };
        for (operand, gradient) in T::gradients(&inputs, |x| ours(&op, x)).iter().enumerate() {
            let slopes: Vec<_> = (0..inputs[operand].values.len())
                .map(|at| (loss(operand, at, STEP) - loss(operand, at, -STEP)) / (2.0 * STEP))
                .collect();
            assert_abs_diff_eq!(gradient.values[..], slopes[..], epsilon = 1e-6);
        }
    }
}

fn at_zero_are_the_slope<T: Tensor>() {
    let x = [Host::row(DType::F32, [-1.0, -0.0, 0.0, 1.0])];
    for (op, slope) in [
        (Op::Relu, 0.0),
        (Op::LeakyRelu(0.25), 0.25),
        (Op::LeakyRelu(-2.0), -2.0),
    ] {
        let gradients = T::gradients(&x, |x| T::ours(&op, x).unwrap());
        assert_eq!(gradients[0].values, [slope, slope, slope, 1.0], "{op:?}");
    }
}

fn reach_the_only_tracked_operand<T: Tensor>() {
    let [x, updates] = [Host::smooth([1, 4, 2], 0), Host::smooth([1, 3, 2], 1)];
    for mode in MODES {
        let op = Op::scatter(1, &[2, 0, 2], mode);
        let both = T::gradients(&[x.clone(), updates.clone()], |inputs| ours(&op, inputs));
        let of_x = T::gradients(std::slice::from_ref(&x), |x| {
            ours(&op, &[x[0].clone(), x[0].constant(&updates)])
        });
        let of_updates = T::gradients(std::slice::from_ref(&updates), |u| {
            ours(&op, &[u[0].constant(&x), u[0].clone()])
        });
        assert_eq!([of_x, of_updates].concat(), both, "{mode:?}");
    }
}

fn sum_when_a_tensor_is_both_operands<T: Tensor>() {
    let x = [Host::smooth([1, 3, 2], 0)];
    for mode in MODES {
        let op = Op::scatter(1, &[2, 0, 2], mode);
        let found = T::gradients(&x, |x| ours(&op, &[x[0].clone(), x[0].clone()]));
        let expected = T::gradients(&x, |x| weigh(&builtin(&op, &[x[0].clone(), x[0].clone()])));
        assert_eq!(found, expected, "{mode:?}");
    }
}
