//! Quantizing a layer's float weights.

use super::batch_norm::BatchNorm;
use super::rounding::{Feedback, round_window};
use super::weights::{OP, QWeights, channels, check_lens};
use crate::buffer::{copied, reserved, zeroed};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::input::Rotation;
use crate::ops::quantize::quantize_into;
use crate::quantized::{AxisQParams, QParams};
use crate::simd::LANES;
use crate::to_vec::to_vec;
use crate::view::{View, ViewMut};

/// Float weights are quantized about this many at a time, so that there is never a copy of them all.
const BATCH: usize = 1 << 18;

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
    /// As `Smoothed`, but it also evens out the weights of different inputs, and rounds them so that their errors cancel
    /// on the mean input. Those errors are the same for every token, so no pooling would average them away.
    Compensated {
        /// The largest magnitude that each input had in some samples.
        magnitudes: &'a [f32],
        /// The mean of those samples, or any multiple of it.
        mean: &'a [f32],
    },
}

impl QWeights {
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
    /// there must be a finite magnitude for each input, and to compensate, a finite mean.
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
        let rotation = rotation(cx, weight, method)?;
        let feedback = match (method, &rotation) {
            (WeightMethod::Compensated { mean, .. }, Some(rotation)) => {
                Some(Feedback::new(cx.level(), OP, mean, rotation)?)
            }
            _ => None,
        };
        let window = match method {
            WeightMethod::Cancelling => shape[2..].iter().product(),
            _ => 1,
        };

        let mut scales = reserved(OP, channels)?;
        for batch in batches(cx, weight) {
            let (first, mut floats) = batch?;
            let codes = &mut codes[first * depth..][..floats.len()];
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
            let mut slices = reserved(OP, codes.len() / depth)?;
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
            if let Some(feedback) = &feedback {
                floats
                    .chunks_mut(depth)
                    .zip(&scales[first..])
                    .for_each(|(row, &scale)| feedback.steer(row, scale));
            }
            let part = [codes.len() / depth, depth];
            quantize_into(
                cx,
                &View::new(&floats, &part)?,
                params,
                &mut ViewMut::new(codes, &part)?,
            )?;
        }
        let weights = Self::new(codes, shape, &scales, Some(&bias))?;
        Ok(Self {
            rotation,
            ..weights
        })
    }
}

/// The weights of a few channels at a time, each batch with the number of its first. They must not be empty.
fn batches(cx: &Context, weight: &View<f32>) -> impl Iterator<Item = Result<(usize, Vec<f32>)>> {
    let ((data, layout), channels) = (weight.parts(), weight.shape()[0]);
    // Whole cache lines of transposed weights.
    let batch = (BATCH / (layout.len() / channels))
        .max(1)
        .next_multiple_of(LANES);
    (0..channels).step_by(batch).map(move |first| {
        let part = layout.narrow(0, first, batch.min(channels - first));
        Ok((first, to_vec(cx, OP, &View::at(data, &part)?)?))
    })
}

/// The rotation that `method` asks for.
fn rotation(cx: &Context, weight: &View<f32>, method: WeightMethod) -> Result<Option<Rotation>> {
    let ranges = match method {
        WeightMethod::Nearest | WeightMethod::Cancelling => return Ok(None),
        WeightMethod::Rotated => None,
        WeightMethod::Smoothed(magnitudes) | WeightMethod::Compensated { magnitudes, .. } => {
            Some(magnitudes)
        }
    };
    let &[_, inputs] = weight.shape() else {
        bail!(
            Shape,
            OP,
            "weights of shape {:?} cannot be rotated, as they are not [out, in]",
            weight.shape()
        );
    };
    let Some(ranges) = ranges else {
        return Rotation::new(OP, inputs, None).map(Some);
    };
    check_inputs("magnitude", ranges, inputs, 0.0)?;
    let mut factors = Rotation::smoothing(OP, ranges)?;
    if let WeightMethod::Compensated { mean, .. } = method {
        check_inputs("mean", mean, inputs, f32::MIN)?;
        let mut energies = zeroed::<f64>(OP, inputs)?;
        for batch in batches(cx, weight) {
            for row in batch?.1.chunks(inputs) {
                energies
                    .iter_mut()
                    .zip(row)
                    .for_each(|(energy, &weight)| *energy += f64::from(weight) * f64::from(weight));
            }
        }
        Rotation::even_out(OP, &mut factors, &energies)?;
    }
    Rotation::new(OP, inputs, Some(&factors)).map(Some)
}

/// Refuses `values` unless each of the `inputs` has one, which is finite and at least `least`.
fn check_inputs(name: &str, values: &[f32], inputs: usize, least: f32) -> Result<()> {
    if values.len() != inputs {
        bail!(
            Shape,
            OP,
            "there are {} {name}s for {inputs} inputs",
            values.len()
        );
    }
    if let Some(i) = values
        .iter()
        .position(|value| !(least..=f32::MAX).contains(value))
    {
        bail!(
            Quantization,
            OP,
            "input {i} has a {name} of {:?}",
            values[i]
        );
    }
    Ok(())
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
