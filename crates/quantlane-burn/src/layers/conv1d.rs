//! The convolution layer for sequences.

use burn::module::{Module, Param};
use burn::tensor::{Int, Tensor};
use burn_nn::BatchNorm;
use burn_nn::conv::Conv1d;
use quantlane::adapter::AnyLayer;
use quantlane::{Conv1dOptions, LayerOptions, QWeights, Quantized, Result};

use super::input::LayerInput;
use super::padding::row_window;
use super::record::Recorded;
use super::run::{to_codes, to_floats, with_residual};
use super::weights::fold_and_quantize;
use crate::context::context;

/// A [`Conv1d`] layer with i8 weights, on `[n, channels, length]`. It is a [`QConv2d`](crate::QConv2d)
/// with one row, and each method is as that one's. Its results are row-major.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let conv = burn_nn::conv::Conv1dConfig::new(3, 8, 2).init(&Device::flex());
/// let layer = quantlane_burn::QConv1d::from_float(&conv)?;
/// assert_eq!(layer.forward(Tensor::<3>::ones([1, 3, 5], &Device::flex()))?.dims(), [1, 8, 4]);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Module, Debug)]
pub struct QConv1d {
    pub(crate) kernel: Recorded<quantlane::QConv1d>,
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
        let [_, before, _, after] = row_window(conv)?.padding;
        let options = Conv1dOptions::new()
            .with_stride(conv.stride)
            .with_padding([before, after])
            .with_dilation(conv.dilation)
            .with_groups(conv.groups);
        let bias = conv.bias.as_ref().map(Param::val);
        Self::from_weights(
            &fold_and_quantize("QConv1d", conv.weight.val(), bias, norm)?,
            options,
        )
    }

    /// Packs weights that are already quantized, shaped `[out, in / groups, length]`.
    pub fn from_weights(weights: &QWeights, options: Conv1dOptions) -> Result<Self> {
        Ok(Self {
            kernel: quantlane::QConv1d::new(&context()?, weights, options)?.into(),
        })
    }

    /// The same weights, with other options.
    pub fn with_options(self, options: LayerOptions) -> Result<Self> {
        Ok(Self {
            kernel: self.kernel.get()?.clone().with_options(options)?.into(),
        })
    }

    /// Runs the layer, giving floats.
    pub fn forward(&self, x: impl LayerInput<3>) -> Result<Tensor<3>> {
        to_floats(self.kernel.get()?, x)
    }

    /// Runs the layer, giving codes of [`LayerOptions::output`].
    pub fn forward_quantized(&self, x: impl LayerInput<3>) -> Result<Quantized<Tensor<3, Int>>> {
        to_codes(self.kernel.get()?, x)
    }

    /// [`forward`](Self::forward), with `residual` added before the activation.
    pub fn forward_residual(
        &self,
        x: impl LayerInput<3>,
        residual: impl LayerInput<3>,
    ) -> Result<Tensor<3>> {
        with_residual(self.kernel.get()?, x, residual, AnyLayer::floats)
    }

    /// [`forward_quantized`](Self::forward_quantized), with `residual` added before the activation.
    pub fn forward_residual_quantized(
        &self,
        x: impl LayerInput<3>,
        residual: impl LayerInput<3>,
    ) -> Result<Quantized<Tensor<3, Int>>> {
        let codes = with_residual(self.kernel.get()?, x, residual, AnyLayer::codes)?;
        Ok(self.kernel.layer.with_output_params(codes))
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.kernel.layer.options()
    }

    /// The stride, padding, dilation and groups.
    pub fn conv_options(&self) -> Conv1dOptions {
        self.kernel.layer.conv_options()
    }

    /// The quantized weights, unpacked.
    pub fn try_to_weights(&self) -> Result<QWeights> {
        self.kernel.get()?.try_to_weights()
    }

    /// The memory that the packed weights, scales and bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.layer.size_in_bytes()
    }
}
