//! The activations that have no exact form, and the gated product.

use fastrand::Rng;
use quantlane::{Activation, Context, View};

use crate::support::{Tensor, assert_array, contexts, pick};

pub const SMOOTH: [Activation; 6] = [
    Activation::Silu,
    Activation::Sigmoid,
    Activation::HardSwish,
    Activation::HardSigmoid,
    Activation::Tanh,
    Activation::GeluTanh,
];

/// Checks that `y` is that activation of `x`, within the documented bound.
#[track_caller]
pub fn assert_close(activation: Activation, x: f32, y: f32) {
    let (x, y) = (f64::from(x), f64::from(y));
    let (sigmoid, hard) = (
        |x: f64| 1.0 / (1.0 + (-x).exp()),
        (x + 3.0).clamp(0.0, 6.0) / 6.0,
    );
    let gated = |gate: f64| if gate == 0.0 { 0.0 } else { x * gate };
    let exact = match activation {
        Activation::Silu => gated(sigmoid(x)),
        Activation::Sigmoid => sigmoid(x),
        Activation::HardSwish => gated(hard),
        Activation::HardSigmoid => hard,
        Activation::Tanh => x.tanh(),
        Activation::GeluTanh => gated(
            0.5 + 0.5 * (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh(),
        ),
        other => panic!("{other:?} has no reference"),
    };
    let ulp = exact.abs().max(1.0 / 16.0).log2().floor().exp2() * f64::from(f32::EPSILON);
    let close = exact.is_finite() && (y - exact).abs() <= 8.0 * ulp;
    assert!(
        close || y == exact || y.is_nan() && exact.is_nan(),
        "{activation:?}({x}) is {exact}, not {y}"
    );
}

fn as_a_gate(cx: &Context, x: &[f32], activation: Activation) -> Vec<f32> {
    quantlane::gated_product(cx, &x.into(), &View::from(&[1.0]), activation)
        .unwrap()
        .into_vec()
}

/// Alone, an activation has the bits that it has when fused.
pub fn activate(rng: &mut Rng, shape: &[usize]) {
    let others = [
        Activation::None,
        Activation::Relu,
        Activation::Relu6,
        Activation::LeakyRelu(0.1),
        Activation::Gelu,
    ];
    let (activation, x) = (
        pick(rng, &[&SMOOTH[..], &others].concat()),
        Tensor::<f32>::readable(rng, shape),
    );
    let expected = as_a_gate(&Context::new().unwrap(), &x.values(), activation);
    contexts().for_each(|cx| {
        assert_array(
            quantlane::activate(&cx, &x.view(), activation).unwrap(),
            shape,
            &expected,
        )
    });
}

pub fn gated_product(rng: &mut Rng, shape: &[usize]) {
    let activation = pick(rng, &SMOOTH);
    let narrow = Vec::from_iter(
        shape
            .iter()
            .map(|&len| if rng.u8(..4) == 0 { 1 } else { len }),
    );
    let (a, b) = (
        Tensor::<f32>::readable(rng, shape),
        Tensor::<f32>::readable(rng, &narrow),
    );
    let gates = as_a_gate(&Context::new().unwrap(), &a.values(), activation);
    a.values()
        .iter()
        .zip(&gates)
        .for_each(|(&x, &y)| assert_close(activation, x, y));
    let expected = Vec::from_iter(
        gates
            .iter()
            .zip(b.broadcast(shape))
            .map(|(gate, b)| gate * b),
    );
    for cx in contexts() {
        assert_array(
            quantlane::gated_product(&cx, &a.view(), &b.view(), activation).unwrap(),
            shape,
            &expected,
        );
    }
}

#[test]
fn every_magnitude_is_within_the_bound() {
    let x = Vec::from_iter((0..=u32::MAX).step_by(9973).map(f32::from_bits));
    for activation in SMOOTH {
        let y = as_a_gate(&Context::new().unwrap(), &x, activation);
        x.iter()
            .zip(y)
            .for_each(|(&x, y)| assert_close(activation, x, y));
    }
}
