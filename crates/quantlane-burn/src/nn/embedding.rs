//! Tables of embeddings.

use burn::config::Config;
use burn::tensor::module::linear;
use burn::tensor::{Device, Int, Tensor};
use burn_nn::Initializer;
use quantlane::Result;
use quantlane_model::{Kind, Spec};

use super::builtin::Builtin;
use super::handle::{Handle, module, or_panic};
use crate::backend::Burn;
use crate::layers::embedding::look_up;

const OP: &str = "Embedding";

/// [`burn_nn::EmbeddingConfig`], for an [`Embedding`] that can be quantized.
#[derive(Config, Debug)]
pub struct EmbeddingConfig {
    /// The number of rows.
    pub n_embedding: usize,
    /// The length of a row.
    pub d_model: usize,
    /// How the table starts.
    #[config(default = "Initializer::Normal { mean: 0.0, std: 1.0 }")]
    pub initializer: Initializer,
}

impl EmbeddingConfig {
    /// A float layer.
    pub fn init(&self, device: &Device) -> Embedding {
        let config = burn_nn::EmbeddingConfig::new(self.n_embedding, self.d_model);
        config
            .with_initializer(self.initializer.clone())
            .init(device)
            .into()
    }
}

/// [`burn_nn::Embedding`], which can be quantized.
#[derive(Clone, Debug)]
pub struct Embedding {
    handle: Handle,
}

module!(Embedding);

impl Embedding {
    /// As Burn's `forward`.
    ///
    /// # Panics
    /// Where [`try_forward`](Self::try_forward) gives an error.
    #[track_caller]
    pub fn forward(&self, input: Tensor<2, Int>) -> Tensor<3> {
        or_panic(self.try_forward(input))
    }

    /// [`forward`](Self::forward), with no panic once the layer is quantized.
    ///
    /// # Errors
    /// If an id is not a row's, or `input` is not on the Flex device.
    pub fn try_forward(&self, input: Tensor<2, Int>) -> Result<Tensor<3>> {
        let layer = &self.handle.layer;
        layer.embed::<Burn<3>, _>(
            input,
            |float, ids| Ok(inner(float).forward(ids)),
            |table, ids| look_up(OP, &["input"], ids, table, |cause| layer.about(cause)),
        )
    }

    /// The output layer that is tied to the table: the product of `input` with each of its rows. The
    /// two are quantized and saved as one.
    ///
    /// # Errors
    /// As [`Linear::try_forward`](super::Linear::try_forward).
    pub fn project<const D: usize>(&self, input: Tensor<D>) -> Result<Tensor<D>> {
        self.handle.forward(OP, input, None, |float, x| {
            linear(x, inner(float).weight.val().transpose(), None)
        })
    }

    /// Burn's own layer, with the same table, unless this one is quantized.
    pub fn to_float(&self) -> Option<burn_nn::Embedding> {
        self.handle.layer.state().float.as_ref().map(inner).cloned()
    }
}

fn inner(float: &Builtin) -> &burn_nn::Embedding {
    match float {
        Builtin::Embedding(inner) => inner,
        _ => unreachable!("a layer keeps its kind"),
    }
}

impl From<burn_nn::Embedding> for Embedding {
    fn from(table: burn_nn::Embedding) -> Self {
        let spec = Spec::new(Kind::Embedding, &table.weight.lazy_shape(), false);
        Self {
            handle: Handle::new(spec, Some(Builtin::Embedding(table))),
        }
    }
}
