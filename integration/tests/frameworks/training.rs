//! A small graph network trains through our operations as it does through the built-ins.

use approx::assert_relative_eq;
use quantlane::ScatterMode;

use crate::builtin::builtin;
use crate::framework::{Binary, Tensor};
use crate::host::{DType, Host, Shape};
use crate::op::{MODES, Op};

in_both_frameworks!(loss_falls_as_the_builtin_twins_does);

const NODES: usize = 6;
const FEATURES: usize = 4;
const HIDDEN: usize = 12;
/// The node that each edge sends its message to. Node 5 gets none.
const RECEIVERS: [i64; 8] = [0, 2, 2, 1, 4, 0, 3, 2];

fn sample(shape: Shape, seed: u64) -> Host {
    Host::smooth(shape, seed).with_dtype(DType::F32)
}

/// Each node's squared error, with `apply` supplying ReLU and scatter.
fn errors<T: Tensor>(weights: &[T], mode: ScatterMode, apply: impl Fn(&Op, &[T]) -> T) -> T {
    let data = |shape, seed| weights[0].constant(&sample(shape, seed));
    let nodes = data([1, NODES, FEATURES], 10).matmul(&weights[0]);
    let edges = data([1, RECEIVERS.len(), FEATURES], 11).matmul(&weights[1]);
    let messages = apply(&Op::Relu, &[edges]);
    let gathered = apply(&Op::scatter(1, &RECEIVERS, mode), &[nodes, messages]);
    let predicted = apply(&Op::LeakyRelu(0.1), &[gathered]).matmul(&weights[2]);
    let error = predicted.binary(Binary::Sub, &data([1, NODES, 1], 12));
    error.binary(Binary::Mul, &error)
}

/// The loss at each step of gradient descent.
fn train<T: Tensor>(mode: ScatterMode, apply: impl Fn(&Op, &[T]) -> T) -> Vec<f64> {
    const RATE: f64 = 0.002;
    let mut weights = [
        sample([1, FEATURES, HIDDEN], 0),
        sample([1, FEATURES, HIDDEN], 1),
        sample([1, HIDDEN, 1], 2),
    ];
    let mut losses = Vec::new();
    for _ in 0..100 {
        let gradients = T::gradients(&weights, |weights| {
            let errors = errors(weights, mode, &apply);
            losses.push(errors.read().values.iter().sum());
            errors
        });
        for (weight, gradient) in weights.iter_mut().zip(gradients) {
            assert!(
                gradient.values.iter().any(|&g| g != 0.0),
                "a layer gets no gradient"
            );
            for (value, slope) in weight.values.iter_mut().zip(gradient.values) {
                *value -= RATE * slope;
            }
        }
    }
    losses
}

fn loss_falls_as_the_builtin_twins_does<T: Tensor>() {
    for mode in MODES {
        let ours = train::<T>(mode, |op, inputs| T::ours(op, inputs).unwrap());
        let twin = train::<T>(mode, builtin);
        assert!(ours[ours.len() - 1] < ours[0] / 10.0, "{mode:?}: {ours:?}");
        assert_relative_eq!(ours[..], twin[..], max_relative = 1e-4);
    }
}
