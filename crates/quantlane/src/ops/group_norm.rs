//! The group norm.

use crate::activation::Activation;
use crate::array::Array;
use crate::buffer::reserved;
use crate::channels::{Affine, Channels, count};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::ops::layer_norm::check_epsilon;
use crate::to_vec::to_vec;
use crate::view::View;

/// `activation((x - mean) / sqrt(variance + epsilon) * weight + bias)` of `x`, shaped `[n, c, ..]`.
/// The mean and the variance are those of each of `groups` runs of channels, in each of the `n`.
///
/// A [channels-last](Array::is_channels_last) input gives a result in that order, with the same bits.
///
/// ```
/// use quantlane::{Activation, Context, View};
///
/// let x = View::new(&[1.0f32, 3.0, 5.0, 9.0], &[1, 2, 2])?;
/// let (weight, bias) = (View::from(&[1.0f32, 2.0]), View::from(&[0.0f32, 10.0]));
/// let y = quantlane::group_norm(&Context::new()?, &x, 2, &weight, &bias, 0.0, Activation::Relu)?;
/// assert_eq!(y.into_vec(), [0.0, 1.0, 8.0, 12.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) unless `weight` and `bias` are `[c]`, and `groups` divides that.
/// - [`Argument`](crate::ErrorKind::Argument) if `epsilon` is negative, or it or a slope is not finite.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn group_norm(
    cx: &Context,
    x: &View<f32>,
    groups: usize,
    weight: &View<f32>,
    bias: &View<f32>,
    epsilon: f64,
    activation: Activation,
) -> Result<Array<f32>> {
    let op = "group_norm";
    let channels = count(op, x)?;
    for (name, shape) in [("weight", weight.shape()), ("bias", bias.shape())] {
        if shape != [channels] {
            bail!(
                Shape,
                op,
                "{name} has shape {shape:?}, but x has {channels} channels"
            );
        }
    }
    if groups == 0 || !channels.is_multiple_of(groups) {
        bail!(
            Shape,
            op,
            "{channels} channels do not split into {groups} groups"
        );
    }
    check_epsilon(op, epsilon)?;
    activation.check(op)?;
    let (x, weight, bias) = (
        Channels::new(cx, op, x)?,
        to_vec(cx, op, weight)?,
        to_vec(cx, op, bias)?,
    );
    let moments = x.moments(cx, op, channels / groups)?;
    let mut steps = reserved(op, moments.len() * (channels / groups))?;
    for (group, (mean, variance)) in (0..groups).cycle().zip(moments) {
        let (own, deviation) = (
            group * (channels / groups)..(group + 1) * (channels / groups),
            (variance + epsilon).sqrt(),
        );
        steps.extend(own.map(|channel| Affine {
            mean,
            factor: (f64::from(weight[channel]) / deviation) as f32,
            bias: bias[channel],
        }));
    }
    x.apply(cx, op, &steps, activation)
}
