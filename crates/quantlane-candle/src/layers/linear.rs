//! The linear layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::{BatchNorm, Linear};
use quantlane::adapter::{AnyLayer, with_folded_norm};
use quantlane::{Activation, LayerOptions, QParams, QWeights, Quantized};

use super::input::LayerInput;
use super::run::{joined, to_codes, to_floats, with_residual};
use super::weights::fold_and_quantize;
use crate::error::to_candle;
use crate::threads::with_context;

const OP: &str = "QLinear";

/// A [`Linear`] layer with i8 weights and exact integer sums, [for inference](crate#layers). Clones
/// share the weights. [`quantlane::QLinear`] gives the arithmetic.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use candle_nn::Linear;
/// use quantlane_candle::QLinear;
///
/// let weight = Tensor::new(&[[127.0f32, -1.0], [0.0, 254.0]], &Device::Cpu)?;
/// let layer = QLinear::from_float(&Linear::new(weight, None))?;
/// let y = layer.forward(&Tensor::new(&[[1.0f32, 255.0]], &Device::Cpu)?)?;
/// assert_eq!(y.to_vec2::<f32>()?, [[-128.0, 64_770.0]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct QLinear {
    pub(crate) kernel: quantlane::QLinear,
}

impl QLinear {
    /// Quantizes a float layer, so that each output channel's largest weight becomes ±127. Its
    /// parameters may be f16, bf16, f32 or f64, and may track gradients.
    ///
    /// # Errors
    /// - [`Quantization`](crate::ErrorKind::Quantization) if a weight or a bias is not finite.
    /// - [`DType`](crate::ErrorKind::DType) if one is of another type.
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
        let kernel = with_folded_norm(Self::fold(linear, Some(norm))?.kernel);
        Ok(Self { kernel })
    }

    fn fold(linear: &Linear, norm: Option<&BatchNorm>) -> Result<Self> {
        Self::from_weights(&fold_and_quantize(
            OP,
            linear.weight(),
            linear.bias(),
            norm,
        )?)
    }

    /// Packs weights that are already quantized, shaped `[out, in]`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if they have another rank or more than 32,768 inputs.
    pub fn from_weights(weights: &QWeights) -> Result<Self> {
        let kernel = with_context(|cx| quantlane::QLinear::new(cx, weights))?;
        Ok(Self { kernel })
    }

    /// The same weights, with other options.
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) if parameters are not for u8, and
    /// [`Argument`](crate::ErrorKind::Argument) if a slope is not finite.
    pub fn with_options(self, options: LayerOptions) -> Result<Self> {
        let kernel = self.kernel.with_options(options).map_err(to_candle)?;
        Ok(Self { kernel })
    }

    /// Runs the layer on `x`, shaped `[.., in]`, giving `[.., out]`: f32, or the 16-bit type of `x`.
    ///
    /// # Errors
    /// - [`DType`](crate::ErrorKind::DType) unless `x` is f32, f16, bf16, or u8 codes with u8 parameters.
    /// - [`Shape`](crate::ErrorKind::Shape) if it does not fit the weights.
    /// - [`Gradient`](crate::ErrorKind::Gradient) if it is codes that track gradients. Tracked
    ///   floats pass, and `backward` gives that error.
    pub fn forward(&self, x: &impl LayerInput) -> Result<Tensor> {
        to_floats(&self.kernel, x)
    }

    /// [`forward`](Self::forward), then [`quantize`](crate::quantize) with
    /// [`LayerOptions::output`], in one pass and with the same bits.
    ///
    /// # Errors
    /// As `forward`, and [`Quantization`](crate::ErrorKind::Quantization) if that option is unset.
    /// Any `x` that tracks gradients is a [`Gradient`](crate::ErrorKind::Gradient) error.
    pub fn forward_quantized(&self, x: &impl LayerInput) -> Result<Quantized<Tensor>> {
        to_codes(&self.kernel, x)
    }

    /// [`forward`](Self::forward), with `residual` added before the activation, in the same pass.
    /// It is shaped like the result, and is f32 or codes.
    ///
    /// # Errors
    /// As `forward`, for `residual` too. Neither may track gradients.
    pub fn forward_residual(
        &self,
        x: &impl LayerInput,
        residual: &impl LayerInput,
    ) -> Result<Tensor> {
        with_residual(&self.kernel, x, residual, AnyLayer::floats)
    }

    /// [`forward_residual`](Self::forward_residual), then [`quantize`](crate::quantize) with
    /// [`LayerOptions::output`], in one pass and with the same bits.
    ///
    /// # Errors
    /// As [`forward_quantized`](Self::forward_quantized), for `residual` too.
    pub fn forward_residual_quantized(
        &self,
        x: &impl LayerInput,
        residual: &impl LayerInput,
    ) -> Result<Quantized<Tensor>> {
        let codes = with_residual(&self.kernel, x, residual, AnyLayer::codes)?;
        Ok(self.kernel.with_output_params(codes))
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
        x: &impl LayerInput,
        residual: &Quantized<Tensor>,
        output: QParams,
        activation: Activation,
    ) -> Result<Quantized<Tensor>> {
        joined(&self.kernel, x, residual, (output, activation))
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.kernel.options()
    }

    /// The quantized weights, unpacked, with the output channel as axis 0.
    ///
    /// # Panics
    /// Where [`try_to_weights`](Self::try_to_weights) gives an error.
    pub fn to_weights(&self) -> QWeights {
        self.kernel.to_weights()
    }

    /// [`to_weights`](Self::to_weights), for a caller that may run out of memory.
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
    pub fn try_to_weights(&self) -> Result<QWeights> {
        self.kernel.try_to_weights().map_err(to_candle)
    }

    /// The memory that the packed weights, scales and bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.size_in_bytes()
    }
}

impl Module for QLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        to_floats(&self.kernel, x)
    }
}
