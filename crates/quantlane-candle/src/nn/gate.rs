//! The product in a gated feed-forward block, as a layer.

use std::sync::Arc;

use candle_core::{Result, Tensor};
use quantlane::Activation;
use quantlane::adapter::Layer;

use super::builtin::{Builtin, activate};
use super::infer::infer;
use super::scope;
use crate::error::Failure;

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
            layer: scope::nameless(),
            activation,
        }
    }

    /// Runs it, with broadcasting.
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn forward(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        Ok(self.layer.call(|state| {
            Ok::<_, Failure>(match state.kernel {
                None => activate(a.clone(), self.activation)?.broadcast_mul(b)?,
                Some(_) => infer("Gate", [("a", a), ("b", b)], |cx, [a, b]| {
                    quantlane::gated_product(cx, &a.view()?, &b.view()?, self.activation)
                })?,
            })
        })?)
    }
}
