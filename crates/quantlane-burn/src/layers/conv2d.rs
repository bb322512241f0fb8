//! The convolution layer.

use burn::module::{Module, Param};
use burn::tensor::{Int, Tensor};
use burn_nn::BatchNorm;
use burn_nn::conv::Conv2d;
use quantlane::adapter::AnyLayer;
use quantlane::{Activation, Conv2dOptions, LayerOptions, QParams, QWeights, Quantized, Result};

use super::input::LayerInput;
use super::padding::window;
use super::record::Recorded;
use super::run::{joined, to_codes, to_floats, with_residual};
use super::weights::fold_and_quantize;
use crate::context::context;

const OP: &str = "QConv2d";

/// A [`Conv2d`] layer with i8 weights and exact integer sums, [for inference](crate#layers). Clones
/// share the weights. [`quantlane::QConv2d`] gives the arithmetic.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_nn::PaddingConfig2d;
/// use burn_nn::conv::Conv2dConfig;
/// use quantlane_burn::{Activation, LayerOptions, QConv2d};
///
/// let device = Device::flex();
/// let conv = Conv2dConfig::new([3, 8], [3, 3]).with_padding(PaddingConfig2d::Same).init(&device);
/// let options = LayerOptions::new().with_activation(Activation::Relu);
/// let layer = QConv2d::from_float(&conv)?.with_options(options)?;
/// let y = layer.forward(Tensor::<4>::ones([1, 3, 5, 5], &device))?;
/// assert_eq!(y.dims(), [1, 8, 5, 5]);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// It can be a field of a `#[derive(Module)]` struct. It has no trainable parameters, and
/// [Burn's records](crate#records) keep it.
#[derive(Module, Debug)]
pub struct QConv2d {
    pub(crate) kernel: Recorded<quantlane::QConv2d>,
}

impl QConv2d {
    /// Quantizes a float layer, so that each output channel's largest weight becomes ±127. Its
    /// parameters may be f16, bf16, f32 or f64, and may track gradients.
    ///
    /// # Errors
    /// - [`Quantization`](crate::ErrorKind::Quantization) if a weight or a bias is not finite.
    /// - [`Shape`](crate::ErrorKind::Shape) if the bias does not fit the weights, and as
    ///   [`from_weights`](Self::from_weights).
    /// - [`Argument`](crate::ErrorKind::Argument) for `Same` padding along an axis whose stride
    ///   and kernel are both above 1. It then varies with the input's size, so make it `Explicit`.
    pub fn from_float(conv: &Conv2d) -> Result<Self> {
        Self::fold(conv, None)
    }

    /// [`from_float`](Self::from_float), having folded in the batch norm that follows the layer,
    /// with its running statistics.
    ///
    /// # Errors
    /// As `from_float`, and [`Shape`](crate::ErrorKind::Shape) unless `norm` has one feature for
    /// each output channel.
    pub fn from_float_with_norm(conv: &Conv2d, norm: &BatchNorm) -> Result<Self> {
        Self::fold(conv, Some(norm))
    }

    fn fold(conv: &Conv2d, norm: Option<&BatchNorm>) -> Result<Self> {
        let options = window(
            conv.kernel_size,
            conv.stride,
            conv.dilation,
            conv.groups,
            &conv.padding,
        )?;
        let bias = conv.bias.as_ref().map(Param::val);
        Self::from_weights(
            &fold_and_quantize(OP, conv.weight.val(), bias, norm)?,
            options,
        )
    }

    /// Packs weights that are already quantized, shaped `[out, in / groups, h, w]`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if they have another rank or more than 32,768 weights a
    /// filter, if the groups do not divide the outputs, or if a stride or dilation is 0.
    pub fn from_weights(weights: &QWeights, options: Conv2dOptions) -> Result<Self> {
        let kernel = quantlane::QConv2d::new(&context()?, weights, options)?;
        Ok(Self {
            kernel: kernel.into(),
        })
    }

    /// The same weights, with other options.
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) if parameters are not for u8, and
    /// [`Argument`](crate::ErrorKind::Argument) if a slope is not finite.
    pub fn with_options(self, options: LayerOptions) -> Result<Self> {
        let kernel = self.kernel.get()?.clone().with_options(options)?;
        Ok(Self {
            kernel: kernel.into(),
        })
    }

    /// Runs the layer on `x`, shaped `[n, in, h, w]`, giving floats that are channels-last.
    ///
    /// # Errors
    /// - [`DType`](crate::ErrorKind::DType) unless `x` is f32, f16, bf16, or u8 codes with u8 parameters.
    /// - [`Shape`](crate::ErrorKind::Shape) if it does not fit the weights.
    /// - [`Gradient`](crate::ErrorKind::Gradient) if it tracks gradients.
    pub fn forward(&self, x: impl LayerInput<4>) -> Result<Tensor<4>> {
        to_floats(self.kernel.get()?, x)
    }

    /// [`forward`](Self::forward), then [`quantize`](crate::quantize) with
    /// [`LayerOptions::output`], in one pass and with the same bits.
    ///
    /// # Errors
    /// As `forward`, and [`Quantization`](crate::ErrorKind::Quantization) if that option is unset.
    pub fn forward_quantized(&self, x: impl LayerInput<4>) -> Result<Quantized<Tensor<4, Int>>> {
        to_codes(self.kernel.get()?, x)
    }

    /// [`forward`](Self::forward), with `residual` added before the activation, in the same pass.
    /// It is shaped like the result, and is f32 or codes.
    ///
    /// # Errors
    /// As `forward`, for `residual` too.
    pub fn forward_residual(
        &self,
        x: impl LayerInput<4>,
        residual: impl LayerInput<4>,
    ) -> Result<Tensor<4>> {
        with_residual(self.kernel.get()?, x, residual, AnyLayer::floats)
    }

    /// [`forward_residual`](Self::forward_residual), then [`quantize`](crate::quantize) with
    /// [`LayerOptions::output`], in one pass and with the same bits.
    ///
    /// # Errors
    /// As [`forward_quantized`](Self::forward_quantized), for `residual` too.
    pub fn forward_residual_quantized(
        &self,
        x: impl LayerInput<4>,
        residual: impl LayerInput<4>,
    ) -> Result<Quantized<Tensor<4, Int>>> {
        let codes = with_residual(self.kernel.get()?, x, residual, AnyLayer::codes)?;
        Ok(self.kernel.layer.with_output_params(codes))
    }

    /// [`forward_quantized`](Self::forward_quantized), then [`quantized_add`](crate::quantized_add)
    /// with `residual`, in one pass and with the same bits. `residual` is shaped like the result.
    ///
    /// That rounds to codes twice, as a model that was calibrated with a separate sum expects.
    /// [`forward_residual_quantized`](Self::forward_residual_quantized) rounds once.
    ///
    /// # Errors
    /// As both calls.
    pub fn forward_quantized_add(
        &self,
        x: impl LayerInput<4>,
        residual: Quantized<Tensor<4, Int>>,
        output: QParams,
        activation: Activation,
    ) -> Result<Quantized<Tensor<4, Int>>> {
        joined(self.kernel.get()?, x, residual, (output, activation))
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.kernel.layer.options()
    }

    /// The stride, padding, dilation and groups.
    pub fn conv_options(&self) -> Conv2dOptions {
        self.kernel.layer.conv_options()
    }

    /// The quantized weights, unpacked, with the output channel as axis 0.
    ///
    /// # Panics
    /// Where [`try_to_weights`](Self::try_to_weights) gives an error.
    pub fn to_weights(&self) -> QWeights {
        self.kernel.layer.to_weights()
    }

    /// [`to_weights`](Self::to_weights), for a caller that may run out of memory.
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
    pub fn try_to_weights(&self) -> Result<QWeights> {
        self.kernel.get()?.try_to_weights()
    }

    /// The memory that the packed weights, scales and bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.layer.size_in_bytes()
    }
}
