//! The norms that stand between a transformer's quantized layers.

use crate::array::Array;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::normalize::normalize;
use crate::view::View;

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, along the last axis of `x`.
///
/// Sums are taken in one fixed order, so that every CPU gives the same bits.
///
/// ```
/// use quantlane::{Context, View};
///
/// let (x, weight, bias) = ([1.0f32, 3.0], [1.0f32, 2.0], [0.0f32, 10.0]);
/// let [x, weight, bias] = [&x, &weight, &bias].map(View::from);
/// let y = quantlane::layer_norm(&Context::new()?, &x, &weight, &bias, 0.0)?;
/// assert_eq!(y.into_vec(), [-1.0, 12.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) unless `x` is `[.., n]`, and `weight` and `bias` are `[n]`.
/// - [`Argument`](crate::ErrorKind::Argument) if `epsilon` is negative or not finite.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn layer_norm(
    cx: &Context,
    x: &View<f32>,
    weight: &View<f32>,
    bias: &View<f32>,
    epsilon: f64,
) -> Result<Array<f32>> {
    run(cx, "layer_norm", x, (weight, Some(bias)), epsilon)
}

/// `x / sqrt(mean(x²) + epsilon) * weight`, along the last axis of `x`, with the same bits on every
/// CPU.
///
/// ```
/// use quantlane::{Context, View};
///
/// let (x, weight) = (View::from(&[-2.0f32, 2.0]), View::from(&[1.0f32, 3.0]));
/// assert_eq!(quantlane::rms_norm(&Context::new()?, &x, &weight, 0.0)?.into_vec(), [-1.0, 3.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// As [`layer_norm`].
pub fn rms_norm(
    cx: &Context,
    x: &View<f32>,
    weight: &View<f32>,
    epsilon: f64,
) -> Result<Array<f32>> {
    run(cx, "rms_norm", x, (weight, None), epsilon)
}

fn run(
    cx: &Context,
    op: &'static str,
    x: &View<f32>,
    (weight, bias): (&View<f32>, Option<&View<f32>>),
    epsilon: f64,
) -> Result<Array<f32>> {
    for (name, operand) in [("weight", weight)]
        .into_iter()
        .chain(bias.map(|bias| ("bias", bias)))
    {
        if x.shape().last().map(std::slice::from_ref) != Some(operand.shape()) {
            bail!(
                Shape,
                op,
                "{name} has shape {:?}, but x has {:?}",
                operand.shape(),
                x.shape()
            );
        }
    }
    check_epsilon(op, epsilon)?;
    Array::collect(|out| normalize(cx, op, x, (weight, bias), epsilon as f32, out))
}

pub(crate) fn check_epsilon(op: &'static str, epsilon: f64) -> Result<()> {
    if !(0.0..=f64::from(f32::MAX)).contains(&epsilon) {
        bail!(
            Argument,
            op,
            "epsilon {epsilon:?} is negative or not finite"
        );
    }
    Ok(())
}
