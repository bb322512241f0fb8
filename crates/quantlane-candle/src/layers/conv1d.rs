//! The convolution layer for sequences.

use candle_core::{Module, Result, Tensor};
use candle_nn::{BatchNorm, Conv1d};
use quantlane::adapter::AnyLayer;
use quantlane::{Conv1dOptions, LayerOptions, QWeights, Quantized};

use super::input::LayerInput;
use super::run::{to_codes, to_floats, with_residual};
use super::weights::fold_and_quantize;
use crate::error::to_candle;
use crate::threads::with_context;

/// A [`Conv1d`] layer with i8 weights, on `[n, channels, length]`. It is a [`QConv2d`](crate::QConv2d)
/// with one row, and each method is as that one's. Its results are row-major.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let weight = Tensor::new(&[[[127f32, -127.]]], &Device::Cpu)?;
/// let layer = quantlane_candle::QConv1d::from_float(&candle_nn::Conv1d::new(weight, None, Default::default()))?;
/// let y = layer.forward(&Tensor::new(&[[[0f32, 255., 254.]]], &Device::Cpu)?)?;
/// assert_eq!(y.to_vec3::<f32>()?, [[[-32_385.0, 127.0]]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QConv1d {
    pub(crate) kernel: quantlane::QConv1d,
}

impl QConv1d {
    /// Quantizes a float layer.
    pub fn from_float(conv: &Conv1d) -> Result<Self> {
        Self::fold(conv, None)
    }

    /// Quantizes a float layer, having folded in the batch norm that follows it.
    pub fn from_float_with_norm(conv: &Conv1d, norm: &BatchNorm) -> Result<Self> {
        Self::fold(conv, Some(norm))
    }

    fn fold(conv: &Conv1d, norm: Option<&BatchNorm>) -> Result<Self> {
        let config = conv.config();
        let options = Conv1dOptions::new()
            .with_stride(config.stride)
            .with_padding([config.padding; 2])
            .with_dilation(config.dilation)
            .with_groups(config.groups);
        Self::from_weights(
            &fold_and_quantize("QConv1d", conv.weight(), conv.bias(), norm)?,
            options,
        )
    }

    /// Packs weights that are already quantized, shaped `[out, in / groups, length]`.
    pub fn from_weights(weights: &QWeights, options: Conv1dOptions) -> Result<Self> {
        Ok(Self {
            kernel: with_context(|cx| quantlane::QConv1d::new(cx, weights, options))?,
        })
    }

    /// The same weights, with other options.
    pub fn with_options(self, options: LayerOptions) -> Result<Self> {
        Ok(Self {
            kernel: self.kernel.with_options(options).map_err(to_candle)?,
        })
    }

    /// Runs the layer, giving floats.
    pub fn forward(&self, x: &impl LayerInput) -> Result<Tensor> {
        to_floats(&self.kernel, x)
    }

    /// Runs the layer, giving codes of [`LayerOptions::output`].
    pub fn forward_quantized(&self, x: &impl LayerInput) -> Result<Quantized<Tensor>> {
        to_codes(&self.kernel, x)
    }

    /// [`forward`](Self::forward), with `residual` added before the activation.
    pub fn forward_residual(
        &self,
        x: &impl LayerInput,
        residual: &impl LayerInput,
    ) -> Result<Tensor> {
        with_residual(&self.kernel, x, residual, AnyLayer::floats)
    }

    /// [`forward_quantized`](Self::forward_quantized), with `residual` added before the activation.
    pub fn forward_residual_quantized(
        &self,
        x: &impl LayerInput,
        residual: &impl LayerInput,
    ) -> Result<Quantized<Tensor>> {
        let codes = with_residual(&self.kernel, x, residual, AnyLayer::codes)?;
        Ok(self.kernel.with_output_params(codes))
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.kernel.options()
    }

    /// The stride, padding, dilation and groups.
    pub fn conv_options(&self) -> Conv1dOptions {
        self.kernel.conv_options()
    }

    /// The quantized weights, unpacked.
    pub fn try_to_weights(&self) -> Result<QWeights> {
        self.kernel.try_to_weights().map_err(to_candle)
    }

    /// The memory that the packed weights, scales and bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.size_in_bytes()
    }
}

impl Module for QConv1d {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        to_floats(&self.kernel, x)
    }
}
