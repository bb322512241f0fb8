//! The product in a gated feed-forward block, as a layer.

use burn::tensor::Tensor;
use quantlane::{Activation, Result};
use quantlane_model::{Kind, Spec};

use super::handle::{Handle, module};
use crate::backend::Burn;

/// `activation(a) * b`. It runs on Burn's operations, and on [`gated_product`](crate::gated_product) once its model is
/// quantized.
#[derive(Clone, Debug)]
pub struct Gate {
    handle: Handle,
    activation: Activation,
}

module!(Gate);

impl Gate {
    /// With [`Activation::Silu`] it is SwiGLU's product. It has no weights, and no name.
    pub fn new(activation: Activation) -> Self {
        Self {
            handle: Handle::new(Spec::weightless(Kind::Gate), None),
            activation,
        }
    }

    /// Runs it, with broadcasting.
    ///
    /// # Errors
    /// As [`gated_product`](crate::gated_product).
    pub fn forward<const D: usize>(&self, a: Tensor<D>, b: Tensor<D>) -> Result<Tensor<D>> {
        self.handle.layer.gate::<Burn<D>>(a, b, self.activation)
    }
}
