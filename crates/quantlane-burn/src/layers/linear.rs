//! The linear layer.

use burn::module::{Module, Param};
use burn::tensor::{Int, Tensor};
use burn_nn::{BatchNorm, Linear};
use quantlane::adapter::{AnyLayer, with_folded_norm};
use quantlane::{Activation, LayerOptions, QParams, QWeights, Quantized, Result};

use super::input::LayerInput;
use super::record::Recorded;
use super::run::{joined, to_codes, to_floats, with_residual};
use super::weights::fold_and_quantize;
use crate::context::context;

const OP: &str = "QLinear";

/// A [`Linear`] layer with i8 weights and exact integer sums, [for inference](crate#layers). Clones
/// share the weights. [`quantlane::QLinear`] gives the arithmetic.
///
/// ```
/// use burn::module::Param;
/// use burn::tensor::{Device, Tensor};
/// use burn_nn::Linear;
/// use quantlane_burn::QLinear;
///
/// let device = Device::flex();
/// let weight = Param::from_tensor(Tensor::from_data([[127.0, 0.0], [-1.0, 254.0]], &device));
/// let layer = QLinear::from_float(&Linear { weight, bias: None })?;
/// let y = layer.forward(Tensor::<2>::from_data([[1.0, 255.0]], &device))?;
/// assert_eq!(y.into_data(), [[-128.0f32, 64_770.0]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// It can be a field of a `#[derive(Module)]` struct. It has no trainable parameters, and
/// [Burn's records](crate#records) keep it.
#[derive(Module, Debug)]
pub struct QLinear {
    pub(crate) kernel: Recorded<quantlane::QLinear>,
}

impl QLinear {
    /// Quantizes a float layer, so that each output channel's largest weight becomes ±127. Its
    /// parameters may be f16, bf16, f32 or f64, and may track gradients.
    ///
    /// # Errors
    /// - [`Quantization`](crate::ErrorKind::Quantization) if a weight or a bias is not finite.
    /// - [`Shape`](crate::ErrorKind::Shape) if the bias does not fit the weights, and as
    ///   [`from_weights`](Self::from_weights).
    pub fn from_float(linear: &Linear) -> Result<Self> {
        Self::fold(linear, None)
    }

    /// [`from_float`](Self::from_float), having folded in the batch norm that follows the layer,
    /// with its running statistics.
    ///
    /// The norm then works on the last axis, and the framework's works on axis 1. Above rank 2 the
    /// layer thus refuses an input whose axis 1 is as long as the norm.
    ///
    /// # Errors
    /// As `from_float`, and [`Shape`](crate::ErrorKind::Shape) unless `norm` has one feature for
    /// each output channel.
    pub fn from_float_with_norm(linear: &Linear, norm: &BatchNorm) -> Result<Self> {
        let kernel = with_folded_norm(Self::fold(linear, Some(norm))?.kernel.layer);
        Ok(Self {
            kernel: kernel.into(),
        })
    }

    fn fold(linear: &Linear, norm: Option<&BatchNorm>) -> Result<Self> {
        // Burn keeps `[in, out]`, whatever its `LinearLayout`.
        let weight = linear.weight.val().transpose();
        let bias = linear.bias.as_ref().map(Param::val);
        Self::from_weights(&fold_and_quantize(OP, weight, bias, norm)?)
    }

    /// Packs weights that are already quantized, shaped `[out, in]`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if they have another rank or more than 32,768 inputs.
    pub fn from_weights(weights: &QWeights) -> Result<Self> {
        let kernel = quantlane::QLinear::new(&context()?, weights)?;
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

    /// Runs the layer on `x`, shaped `[.., in]`, giving `[.., out]`: f32, or the 16-bit type of `x`.
    ///
    /// # Errors
    /// - [`DType`](crate::ErrorKind::DType) unless `x` is f32, f16, bf16, or u8 codes with u8 parameters.
    /// - [`Shape`](crate::ErrorKind::Shape) if it does not fit the weights.
    /// - [`Gradient`](crate::ErrorKind::Gradient) if it tracks gradients.
    pub fn forward<const D: usize>(&self, x: impl LayerInput<D>) -> Result<Tensor<D>> {
        to_floats(self.kernel.get()?, x)
    }

    /// [`forward`](Self::forward), then [`quantize`](crate::quantize) with
    /// [`LayerOptions::output`], in one pass and with the same bits.
    ///
    /// # Errors
    /// As `forward`, and [`Quantization`](crate::ErrorKind::Quantization) if that option is unset.
    pub fn forward_quantized<const D: usize>(
        &self,
        x: impl LayerInput<D>,
    ) -> Result<Quantized<Tensor<D, Int>>> {
        to_codes(self.kernel.get()?, x)
    }

    /// [`forward`](Self::forward), with `residual` added before the activation, in the same pass.
    /// It is shaped like the result, and is f32 or codes.
    ///
    /// # Errors
    /// As `forward`, for `residual` too.
    pub fn forward_residual<const D: usize>(
        &self,
        x: impl LayerInput<D>,
        residual: impl LayerInput<D>,
    ) -> Result<Tensor<D>> {
        with_residual(self.kernel.get()?, x, residual, AnyLayer::floats)
    }

    /// [`forward_residual`](Self::forward_residual), then [`quantize`](crate::quantize) with
    /// [`LayerOptions::output`], in one pass and with the same bits.
    ///
    /// # Errors
    /// As [`forward_quantized`](Self::forward_quantized), for `residual` too.
    pub fn forward_residual_quantized<const D: usize>(
        &self,
        x: impl LayerInput<D>,
        residual: impl LayerInput<D>,
    ) -> Result<Quantized<Tensor<D, Int>>> {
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
    pub fn forward_quantized_add<const D: usize>(
        &self,
        x: impl LayerInput<D>,
        residual: Quantized<Tensor<D, Int>>,
        output: QParams,
        activation: Activation,
    ) -> Result<Quantized<Tensor<D, Int>>> {
        joined(self.kernel.get()?, x, residual, (output, activation))
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.kernel.layer.options()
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
