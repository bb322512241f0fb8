//! The product in a gated feed-forward block, as a layer.

use burn::tensor::Tensor;
use quantlane::adapter::{Spec, broadcast_shapes};
use quantlane::{Activation, Result};

use super::builtin::activate;
use super::handle::{Handle, in_f32, module};
use crate::layers::weights::single;
use crate::ops::transformer::gated_product;

/// `activation(a) * b`. It runs on Burn's operations, and on [`gated_product`] once its model is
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
            handle: Handle::new(Spec::nameless(), None),
            activation,
        }
    }

    /// Runs it, with broadcasting.
    ///
    /// # Errors
    /// As [`gated_product`].
    pub fn forward<const D: usize>(&self, a: Tensor<D>, b: Tensor<D>) -> Result<Tensor<D>> {
        broadcast_shapes("Gate", &a.dims(), &b.dims())?;
        self.handle.layer.call(|state| match state.kernel {
            None => Ok(activate(a, self.activation)? * b),
            Some(_) => in_f32(a, |a| gated_product(a, single(b), self.activation)),
        })
    }
}
