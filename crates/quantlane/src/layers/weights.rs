//! A layer's weights as plain data: made from floats, taken from another tool, or read from a file.

use super::rounding::round_window;
use crate::buffer::{collected, copied, reserved, zeroed};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::input::Rotation;
use crate::ops::quantize::quantize_into;
use crate::quantized::{AxisQParams, QParams, is_scale};
use crate::simd::LANES;
use crate::to_vec::to_vec;
use crate::view::{View, ViewMut};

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

    fn check(&self, channels: usize) -> Result<()> {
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
    pub(crate) fn fold_singly(&self, weights: &mut [f32], bias: &mut [f32]) -> Result<()> {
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

    /// The factor and the offset of `channel`.
    fn fold(&self, channel: usize) -> (f64, f64) {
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

/// How [`QWeights::from_float_by`] makes codes of floats.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum WeightMethod<'a> {
    /// Rounds each weight to the nearest code.
    Nearest,
    /// Rounds each window of a convolution so that its sum stays true to half a step, as in SQuant
    /// (Guo et al., 2022). Neighbouring pixels are much alike, so a window's errors then cancel.
    Cancelling,
    /// For a linear layer whose input has outliers. The layer applies a Hadamard transform to each
    /// 64 inputs, which spreads them, and the weights are transformed to match.
    ///
    /// Such a layer takes f32 and quantizes it dynamically.
    Rotated,
    /// As `Rotated`, after moving a part of each outlier into the weights. It takes the largest
    /// magnitude that each input had in some samples.
    Smoothed(&'a [f32]),
}

/// Symmetric i8 weights with a scale and a bias for each output channel, which is axis 0.
///
/// The shape is `[out, in]` for a linear layer and `[out, in / groups, h, w]` for a convolution.
///
/// ```
/// use quantlane::QWeights;
///
/// let weights = QWeights::new(vec![127, -64, 3, 0], &[2, 2], &[0.01, 0.5], None)?;
/// assert_eq!(weights.bias(), [0.0, 0.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct QWeights {
    pub(super) codes: Vec<i8>,
    pub(super) shape: Vec<usize>,
    pub(super) scales: Vec<f32>,
    pub(super) bias: Vec<f32>,
    /// What the codes expect of the input.
    pub(crate) rotation: Option<Rotation>,
}

const OP: &str = "QWeights";

/// Float weights are quantized about this many at a time, so that there is never a copy of them all.
const BATCH: usize = 1 << 18;

impl QWeights {
    /// Takes row-major `codes` that another tool made, with one scale or one for each channel.
    ///
    /// # Errors
    /// - [`Shape`](crate::ErrorKind::Shape) if the weights are empty or a length does not fit `shape`.
    /// - [`Quantization`](crate::ErrorKind::Quantization) if a scale is not finite, positive and
    ///   normal, or a bias is not finite.
    pub fn new(
        codes: Vec<i8>,
        shape: &[usize],
        scales: &[f32],
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        let channels = channels(shape)?;
        if View::new(&codes, shape).is_err() {
            bail!(
                Shape,
                OP,
                "{} codes do not fit shape {shape:?}",
                codes.len()
            );
        }
        let scales = if let [scale] = *scales {
            collected(OP, std::iter::repeat_n(scale, channels))?
        } else {
            copied(OP, scales)?
        };
        let bias = bias.map_or_else(|| zeroed(OP, channels), |bias| copied(OP, bias))?;
        check_lens(channels, [("scales", &scales), ("bias", &bias)])?;
        if let Some(i) = scales.iter().position(|&scale| !is_scale(scale)) {
            bail!(
                Quantization,
                OP,
                "scales[{i}] is {:?}, not finite, positive and normal",
                scales[i]
            );
        }
        if let Some(i) = bias.iter().position(|bias| !bias.is_finite()) {
            bail!(Quantization, OP, "bias[{i}] is {:?}, not finite", bias[i]);
        }
        Ok(Self {
            codes,
            shape: shape.to_vec(),
            scales,
            bias,
            rotation: None,
        })
    }

    /// Quantizes float weights so that each channel's largest becomes ±127, after folding in the
    /// batch norm that follows them, if there is one.
    ///
    /// # Errors
    /// - [`Shape`](crate::ErrorKind::Shape) if the weights are empty, or a slice does not have one
    ///   entry for each channel.
    /// - [`Quantization`](crate::ErrorKind::Quantization) if a folded weight or bias is not finite.
    /// - [`Allocation`](crate::ErrorKind::Allocation) if the weights are too large.
    pub fn from_float(
        cx: &Context,
        weight: &View<f32>,
        bias: Option<&[f32]>,
        norm: Option<BatchNorm>,
    ) -> Result<Self> {
        Self::convert(cx, weight, bias, norm, WeightMethod::Nearest)
    }

    /// Quantizes float weights by a `method` that suits the layer better than plain rounding.
    ///
    /// ```
    /// use quantlane::{Context, QLinear, QWeights, View, WeightMethod};
    ///
    /// let cx = Context::new()?;
    /// let weight = View::new(&[1.0f32, -1.0, 0.5, 0.0], &[1, 4])?;
    /// let weights = QWeights::from_float_by(&cx, &weight, None, WeightMethod::Rotated)?;
    /// let y = QLinear::new(&cx, &weights)?.forward(&cx, &View::from(&[3.0f32, 1.0, 2.0, 9.0]))?;
    /// assert!((y.into_vec()[0] - 3.0).abs() < 0.1);
    /// # Ok::<(), quantlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`from_float`](Self::from_float). To rotate, the weights must be `[out, in]`. To smooth,
    /// there must be a finite magnitude for each input.
    pub fn from_float_by(
        cx: &Context,
        weight: &View<f32>,
        bias: Option<&[f32]>,
        method: WeightMethod,
    ) -> Result<Self> {
        Self::convert(cx, weight, bias, None, method)
    }

    fn convert(
        cx: &Context,
        weight: &View<f32>,
        bias: Option<&[f32]>,
        norm: Option<BatchNorm>,
        method: WeightMethod,
    ) -> Result<Self> {
        let (shape, channels) = (weight.shape(), channels(weight.shape())?);
        let mut codes = zeroed(OP, shape.iter().product())?;
        let depth = codes.len() / channels;
        let mut bias = bias.map_or_else(|| zeroed(OP, channels), |bias| copied(OP, bias))?;
        check_lens(channels, [("bias", &bias)])?;
        norm.map(|norm| norm.check(channels)).transpose()?;
        let rotation = rotation(shape, method)?;
        let window = match method {
            WeightMethod::Cancelling => shape[2..].iter().product(),
            _ => 1,
        };

        // Whole cache lines of transposed weights.
        let batch = (BATCH / depth).max(1).next_multiple_of(LANES).min(channels);
        let ((data, layout), mut scales) = (weight.parts(), reserved(OP, channels)?);
        for codes in codes.chunks_mut(batch * depth) {
            let (first, mut part) = (scales.len(), layout.clone());
            part.offset = layout
                .offset
                .wrapping_add_signed(first as isize * layout.strides[0]);
            part.shape[0] = codes.len() / depth;
            let mut floats = to_vec(cx, OP, &View::at(data, &part)?)?;
            if let Some(rotation) = &rotation {
                rotation.adapt(cx, OP, &mut floats)?;
            }
            let params = (first..)
                .zip(floats.chunks_mut(depth))
                .map(|(channel, weights)| {
                    if let Some((factor, offset)) = norm.map(|norm| norm.fold(channel)) {
                        for weight in &mut *weights {
                            *weight = (f64::from(*weight) * factor) as f32;
                        }
                        bias[channel] = (f64::from(bias[channel]) * factor + offset) as f32;
                    }
                    symmetric(channel, weights)
                });
            let mut slices = reserved(OP, part.shape[0])?;
            for slice in params {
                slices.push(slice?);
            }
            let params = AxisQParams::new(0, slices)?;
            scales.extend(params.slices().iter().map(|params| params.scale()));
            if window > 1 {
                let windows = floats.chunks(window).zip(codes.chunks_mut(window));
                for (i, (weights, codes)) in windows.enumerate() {
                    round_window(weights, scales[first + i * window / depth], codes);
                }
                continue;
            }
            let mut codes = ViewMut::new(codes, &part.shape)?;
            quantize_into(cx, &View::new(&floats, &part.shape)?, params, &mut codes)?;
        }
        let weights = Self::new(codes, shape, &scales, Some(&bias))?;
        Ok(Self {
            rotation,
            ..weights
        })
    }

    /// A copy, or an error if there is no room for it.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        let codes = copied(OP, &self.codes)?;
        let weights = Self::new(codes, &self.shape, &self.scales, Some(&self.bias))?;
        Ok(Self {
            rotation: self.rotation.clone(),
            ..weights
        })
    }

    /// The values that the codes stand for, row-major, with any rotation undone.
    pub(crate) fn to_floats(&self, cx: &Context) -> Result<Vec<f32>> {
        let mut floats = reserved(OP, self.codes.len())?;
        let rows = self.codes.chunks(self.codes.len() / self.scales.len());
        for (row, scale) in rows.zip(&self.scales) {
            floats.extend(row.iter().map(|&code| f32::from(code) * scale));
        }
        if let Some(rotation) = &self.rotation {
            rotation.restore(cx, OP, &mut floats)?;
        }
        Ok(floats)
    }

    /// Whether the codes are for [rotated](WeightMethod::Rotated) input. [`new`](Self::new) cannot
    /// rebuild such weights from their parts.
    pub fn is_rotated(&self) -> bool {
        self.rotation.is_some()
    }

    /// The codes, row-major.
    pub fn codes(&self) -> &[i8] {
        &self.codes
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Each output channel's scale.
    pub fn scales(&self) -> &[f32] {
        &self.scales
    }

    /// Each output channel's bias.
    pub fn bias(&self) -> &[f32] {
        &self.bias
    }
}

impl std::fmt::Debug for QWeights {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("QWeights")
            .field("shape", &self.shape)
            .finish_non_exhaustive()
    }
}

/// The rotation that `method` asks for.
fn rotation(shape: &[usize], method: WeightMethod) -> Result<Option<Rotation>> {
    let ranges = match method {
        WeightMethod::Nearest | WeightMethod::Cancelling => return Ok(None),
        WeightMethod::Rotated => None,
        WeightMethod::Smoothed(ranges) => Some(ranges),
    };
    let &[_, inputs] = shape else {
        bail!(
            Shape,
            OP,
            "weights of shape {shape:?} cannot be rotated, as they are not [out, in]"
        );
    };
    if let Some(ranges) = ranges {
        if ranges.len() != inputs {
            bail!(
                Shape,
                OP,
                "there are {} magnitudes for {inputs} inputs",
                ranges.len()
            );
        }
        if let Some(i) = ranges
            .iter()
            .position(|range| !(0.0..=f32::MAX).contains(range))
        {
            bail!(
                Quantization,
                OP,
                "input {i} has a magnitude of {:?}",
                ranges[i]
            );
        }
    }
    let factors = ranges.map(|ranges| Rotation::smoothing(OP, ranges));
    Rotation::new(OP, inputs, factors.transpose()?.as_deref()).map(Some)
}

/// The parameters that make the largest of a channel's `weights` ±127.
fn symmetric(channel: usize, weights: &[f32]) -> Result<QParams> {
    // Magnitudes order as their bits do, and NaN's are the greatest.
    let bits = weights.iter().map(|weight| weight.abs().to_bits());
    let largest = f32::from_bits(bits.fold(0, u32::max));
    if !largest.is_finite() {
        bail!(
            Quantization,
            OP,
            "output channel {channel} has a weight of {largest:?}"
        );
    }
    QParams::i8((largest / 127.0).max(f32::MIN_POSITIVE), 0)
}

fn channels(shape: &[usize]) -> Result<usize> {
    if shape.len() < 2 || shape.contains(&0) {
        bail!(
            Shape,
            OP,
            "weights of shape {shape:?} are empty, or not [out, in, ..]"
        );
    }
    Ok(shape[0])
}

fn check_lens<const N: usize>(
    channels: usize,
    parts: [(impl std::fmt::Display, &[f32]); N],
) -> Result<()> {
    match parts.iter().find(|(_, values)| values.len() != channels) {
        Some((name, values)) => bail!(
            Shape,
            OP,
            "{name} has {} entries for {channels} output channels",
            values.len()
        ),
        None => Ok(()),
    }
}
