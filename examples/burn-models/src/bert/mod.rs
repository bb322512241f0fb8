//! A BERT sentence encoder such as MiniLM: [`Bert`] in f32, and [`QBert`] quantized from it.

mod float;
mod int8;

use burn::module::{Module, Param};
use burn::tensor::{Device, Int, Tensor, TensorData};
use burn_nn::Embedding;
use quantlane_example_pipelines::embed::Batch;

pub use float::Bert;
pub use int8::QBert;

/// The tables that turn tokens into vectors. They are only looked up, so both models keep f32.
#[derive(Module, Debug)]
struct Embeddings {
    words: Embedding,
    /// With the first token type added in, since a lone sentence has no other.
    positions: Embedding,
}

impl Embeddings {
    fn new(words: Tensor<2>, positions: Tensor<2>) -> Self {
        let table = |weight| Embedding {
            weight: Param::from_tensor(weight),
        };
        Self {
            words: table(words),
            positions: table(positions),
        }
    }

    /// Gives `[tokens, hidden]`.
    fn forward(&self, batch: &Batch) -> Tensor<2> {
        let device = self.words.weight.val().device();
        let words = self.words.forward(indices(&batch.ids, &device).unsqueeze());
        let positions = self
            .positions
            .forward(indices(&batch.positions, &device).unsqueeze());
        (words + positions).squeeze_dim(0)
    }
}

fn indices(values: &[u32], device: &Device) -> Tensor<1, Int> {
    Tensor::from_data(TensorData::from(values), device)
}
