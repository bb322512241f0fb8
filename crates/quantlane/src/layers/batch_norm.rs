//! A batch norm, to be folded into the layer before it or run alone.

use super::weights::check_lens;
use crate::activation::Activation;
use crate::array::Array;
use crate::buffer::collected;
use crate::channels::{Affine, Channels, count};
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::view::View;

/// The statistics and parameters of a batch norm that follows a layer, one entry a channel.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm<'a> {
    mean: &'a [f32],
    variance: &'a [f32],
    epsilon: f64,
    affine: Option<(&'a [f32], &'a [f32])>,
}

impl<'a> BatchNorm<'a> {
    /// `(x - mean) / sqrt(variance + epsilon)`.
    pub fn new(mean: &'a [f32], variance: &'a [f32], epsilon: f64) -> Self {
        Self {
            mean,
            variance,
            epsilon,
            affine: None,
        }
    }

    /// The same, times `weight`, plus `bias`.
    #[must_use]
    pub fn with_affine(self, weight: &'a [f32], bias: &'a [f32]) -> Self {
        Self {
            affine: Some((weight, bias)),
            ..self
        }
    }

    pub(super) fn check(&self, channels: usize) -> Result<()> {
        let (weight, bias) = self.affine.unwrap_or((self.mean, self.mean));
        let parts = [
            ("mean", self.mean),
            ("variance", self.variance),
            ("weight", weight),
            ("bias", bias),
        ];
        check_lens(
            channels,
            parts.map(|(name, values)| (format!("the batch norm's {name}"), values)),
        )
    }

    /// Folds it into the row-major `weights` and the `bias` of the layer before it. The steps are
    /// those of the frameworks' own folding, in f32, so a layer quantizes alike before and after.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) unless it has one entry for each of `bias`.
    #[doc(hidden)]
    pub fn fold_into(&self, weights: &mut [f32], bias: &mut [f32]) -> Result<()> {
        self.check(bias.len())?;
        let rows = weights.chunks_mut((weights.len() / bias.len().max(1)).max(1));
        for (i, (row, bias)) in rows.zip(bias).enumerate() {
            let (gamma, beta) = self
                .affine
                .map_or((1.0, 0.0), |(gamma, beta)| (gamma[i], beta[i]));
            let factor = gamma / (self.variance[i] + self.epsilon as f32).sqrt();
            row.iter_mut().for_each(|weight| *weight *= factor);
            *bias = beta + factor * (*bias - self.mean[i]);
        }
        Ok(())
    }

    /// What it does to each channel, for the operation `op`.
    fn steps(&self, op: &'static str, channels: usize) -> Result<Vec<Affine>> {
        self.check(channels)
            .map_err(|cause| Error::new(cause.kind(), op, cause.message()))?;
        if !(self.epsilon >= 0.0 && self.epsilon.is_finite()) {
            bail!(
                Argument,
                op,
                "epsilon {:?} is negative or not finite",
                self.epsilon
            );
        }
        let step = |channel: usize| Affine {
            mean: self.mean[channel],
            factor: self.fold(channel).0 as f32,
            bias: self.affine.map_or(0.0, |(_, bias)| bias[channel]),
        };
        collected(op, (0..channels).map(step))
    }

    /// The factor and the offset of `channel`.
    pub(super) fn fold(&self, channel: usize) -> (f64, f64) {
        let (weight, bias) = self.affine.map_or((1.0, 0.0), |(weight, bias)| {
            (weight[channel], bias[channel])
        });
        let factor = f64::from(weight) / (f64::from(self.variance[channel]) + self.epsilon).sqrt();
        (
            factor,
            f64::from(bias) - f64::from(self.mean[channel]) * factor,
        )
    }
}

/// `activation(norm(x))` of `x`, shaped `[n, c, ..]`, with the running statistics of `norm`. The order of
/// the result is as in [`group_norm`](crate::group_norm).
///
/// ```
/// use quantlane::{Activation, BatchNorm, Context, View};
///
/// let (x, norm) = (View::new(&[3.0f32, 7.0], &[1, 2])?, BatchNorm::new(&[1.0, 1.0], &[4.0, 1.0], 0.0));
/// assert_eq!(quantlane::batch_norm(&Context::new()?, &x, norm, Activation::None)?.into_vec(), [1.0, 6.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// As [`group_norm`](crate::group_norm), unless `norm` has one entry for each channel.
pub fn batch_norm(
    cx: &Context,
    x: &View<f32>,
    norm: BatchNorm,
    activation: Activation,
) -> Result<Array<f32>> {
    let op = "batch_norm";
    let channels = count(op, x)?;
    let steps = norm.steps(op, channels)?;
    activation.check(op)?;
    Channels::new(cx, op, x)?.apply(cx, op, &steps, activation)
}
