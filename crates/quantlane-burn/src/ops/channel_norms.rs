//! The norms that work on axis 1.

use burn::tensor::Tensor;
use burn_nn::BatchNorm;
use quantlane::{Activation, Result};

use super::pointwise::{unary, with_view};
use crate::weights::with_batch_norm;

/// [`quantlane::group_norm`] of `x`, shaped `[n, c, ..]`, then `activation`. It is for inference.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{Activation, group_norm};
///
/// let x = Tensor::<3>::from_data([[[1.0, 3.0]]], &Device::flex());
/// let [weight, bias] = [2.0, 1.0].map(|value| Tensor::from_data([value], &Device::flex()));
/// assert_eq!(group_norm(x, 1, weight, bias, 0.0, Activation::Relu)?.into_data(), [[[0f32, 3.]]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::group_norm`], and as [`activate`](crate::activate) for each operand.
pub fn group_norm<const D: usize>(
    x: Tensor<D>,
    groups: usize,
    weight: Tensor<1>,
    bias: Tensor<1>,
    epsilon: f64,
    activation: Activation,
) -> Result<Tensor<D>> {
    let op = "group_norm";
    with_view(op, &["weight"], weight, |weight| {
        with_view(op, &["bias"], bias.clone(), |bias| {
            unary(op, x.clone(), |cx, x| {
                quantlane::group_norm(cx, x, groups, weight, bias, epsilon, activation)
            })
        })
    })
}

/// `activation(norm.forward(x))` in one pass, with the running statistics. It is for inference.
///
/// # Errors
/// As [`quantlane::batch_norm`], and as [`activate`](crate::activate) for `x` and the norm's parameters.
pub fn batch_norm<const D: usize>(
    x: Tensor<D>,
    norm: &BatchNorm,
    activation: Activation,
) -> Result<Tensor<D>> {
    let op = "batch_norm";
    with_view(op, &["gamma"], norm.gamma.val(), |_| {
        with_view(op, &["beta"], norm.beta.val(), |_| Ok(()))
    })?;
    with_batch_norm(op, norm, |norm| {
        unary(op, x, |cx, x| {
            quantlane::batch_norm(cx, x, norm, activation)
        })
    })
}
