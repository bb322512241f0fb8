//! A layer's weights as plain data.

use crate::buffer::{collected, copied, reserved, zeroed};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::input::Rotation;
use crate::quantized::is_scale;
use crate::view::View;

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

pub(super) const OP: &str = "QWeights";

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
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
    pub fn dequantize(&self, cx: &Context) -> Result<Vec<f32>> {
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

    /// Whether the codes are for [rotated](crate::WeightMethod::Rotated) input. [`new`](Self::new) cannot
    /// rebuild such weights from their parts.
    pub fn is_rotated(&self) -> bool {
        self.rotation.is_some()
    }

    /// Whether they are also [smoothed](crate::WeightMethod::Smoothed).
    pub fn is_smoothed(&self) -> bool {
        self.rotation
            .as_ref()
            .is_some_and(|rotation| rotation.factors().is_some())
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

pub(super) fn channels(shape: &[usize]) -> Result<usize> {
    if shape.len() < 2 || shape.contains(&0) {
        bail!(
            Shape,
            OP,
            "weights of shape {shape:?} are empty, or not [out, in, ..]"
        );
    }
    Ok(shape[0])
}

pub(super) fn check_lens<const N: usize>(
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
