//! The linear layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::{BatchNorm, Linear};
use quantlane::{QWeights, Quantized};
use quantlane_model::Holder;

use super::input::{LayerInput, operand, user_codes};
use crate::error::{Failure, lift};
use crate::threads::with_context;
use crate::weights::fold_and_quantize;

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
    quantlane_model::qlayer_methods! {
        from_float(Linear);
        /// The norm then works on the last axis, and the framework's works on axis 1. Above rank 2 the
        /// layer thus refuses an input whose axis 1 is as long as the norm.
        from_float_with_norm(BatchNorm);
        /// Runs the layer on `x`, shaped `[.., in]`, giving `[.., out]`.
        forward[](&impl LayerInput, &Quantized<Tensor>) -> Tensor, Quantized<Tensor>;
    }

    /// Packs weights that are already quantized, shaped `[out, in]`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if they have another rank or more than 32,768 inputs.
    pub fn from_weights(weights: &QWeights) -> Result<Self> {
        let layer = with_context(|cx| quantlane::QLinear::new(cx, weights))?;
        Ok(Self {
            kernel: Holder::hold(layer),
        })
    }

    fn fold(linear: &Linear, norm: Option<&BatchNorm>) -> Result<Self> {
        let weights = fold_and_quantize(OP, linear.weight(), linear.bias(), norm)?;
        let layer = with_context(|cx| quantlane::QLinear::new(cx, &weights))?;
        Ok(Self {
            kernel: Holder::hold(layer.with_folded_norm(norm.is_some())),
        })
    }
}

impl Module for QLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::forward(self, x)
    }
}
