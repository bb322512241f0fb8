//! The norms that work on axis 1.

use candle_core::{Result, Tensor};
use candle_nn::BatchNorm;
use quantlane::Activation;

use super::pointwise::on_floats;
use crate::custom_op::check_untracked;
use crate::weights::with_batch_norm;

/// [`quantlane::group_norm`] of `x`, shaped `[n, c, ..]`, then `activation`. It is for inference.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Activation, group_norm};
///
/// let x = Tensor::new(&[[[1f32, 3.]]], &Device::Cpu)?;
/// let [weight, bias] = [2f32, 1.].map(|value| Tensor::new(&[value], &Device::Cpu));
/// assert_eq!(group_norm(&x, 1, &weight?, &bias?, 0.0, Activation::Relu)?.to_vec3::<f32>()?, [[[0.0, 3.0]]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::group_norm`], and as [`activate`](crate::activate) for each operand.
pub fn group_norm(
    x: &Tensor,
    groups: usize,
    weight: &Tensor,
    bias: &Tensor,
    epsilon: f64,
    activation: Activation,
) -> Result<Tensor> {
    on_floats(
        "group_norm",
        [("x", x), ("weight", weight), ("bias", bias)],
        |cx, [x, weight, bias]| {
            quantlane::group_norm(cx, x, groups, weight, bias, epsilon, activation)
        },
    )
}

/// `activation(norm.forward_t(x, false))` in one pass. It is for inference.
///
/// # Errors
/// As [`quantlane::batch_norm`], and as [`activate`](crate::activate) for `x` and the norm's weight and bias.
pub fn batch_norm(x: &Tensor, norm: &BatchNorm, activation: Activation) -> Result<Tensor> {
    let op = "batch_norm";
    if let Some((weight, bias)) = norm.weight_and_bias() {
        check_untracked(op, ("weight", weight))
            .and_then(|()| check_untracked(op, ("bias", bias)))?;
    }
    with_batch_norm(op, norm, |norm| {
        on_floats(op, [("x", x)], |cx, [x]| {
            quantlane::batch_norm(cx, x, norm, activation)
        })
    })
}
