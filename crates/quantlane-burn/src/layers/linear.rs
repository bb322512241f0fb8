//! The linear layer.

use burn::module::{Module, Param};
use burn::tensor::{Int, Tensor};
use burn_nn::{BatchNorm, Linear};
use quantlane::{QWeights, Quantized, Result};
use quantlane_model::Holder;

use super::input::{LayerInput, operand, user_codes};
use super::record::Recorded;
use crate::context::with_context;
use crate::error::{Failure, lift};
use crate::weights::fold_and_quantize;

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
    quantlane_model::qlayer_methods! {
        from_float(Linear);
        /// The norm then works on the last axis, and the framework's works on axis 1. Above rank 2 the
        /// layer thus refuses an input whose axis 1 is as long as the norm.
        from_float_with_norm(BatchNorm);
        /// Runs the layer on `x`, shaped `[.., in]`, giving `[.., out]`.
        forward[<const D: usize>](impl LayerInput<D>, Quantized<Tensor<D, Int>>) -> Tensor<D>, Quantized<Tensor<D, Int>>;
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
        // Burn keeps `[in, out]`, whatever its `LinearLayout`.
        let weight = linear.weight.val().transpose();
        let bias = linear.bias.as_ref().map(Param::val);
        let weights = fold_and_quantize(OP, weight, bias, norm)?;
        let layer = with_context(|cx| quantlane::QLinear::new(cx, &weights))?;
        Ok(Self {
            kernel: Holder::hold(layer.with_folded_norm(norm.is_some())),
        })
    }
}
