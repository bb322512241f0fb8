//! The product in a gated feed-forward block, as a layer.

use std::sync::Arc;

use candle_core::{Result, Tensor};
use quantlane::Activation;
use quantlane_model::{Kind, Layer};

use super::builtin::Builtin;
use super::scope;
use crate::backend::Candle;
use crate::error::lift;

/// `activation(a) * b`. It runs on candle's operations, and on
/// [`gated_product`](crate::gated_product) once its model is quantized.
#[derive(Clone, Debug)]
pub struct Gate {
    layer: Arc<Layer<Builtin>>,
    activation: Activation,
}

impl Gate {
    /// With [`Activation::Silu`] it is SwiGLU's product. It has no weights, and no name.
    pub fn new(activation: Activation) -> Self {
        Self {
            layer: scope::stateless(Kind::Gate),
            activation,
        }
    }

    /// Runs it, with broadcasting.
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn forward(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        lift(
            self.layer
                .gate::<Candle>(a.clone(), b.clone(), self.activation),
        )
    }
}
