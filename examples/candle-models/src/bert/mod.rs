//! A BERT sentence encoder such as MiniLM: [`Bert`] in f32, and [`QBert`] quantized from it.

mod float;
mod int8;

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Embedding;
use quantlane_example_pipelines::embed::Batch;

pub use float::Bert;
pub use int8::QBert;

/// The tables that turn tokens into vectors. They are only looked up, so both models keep f32.
#[derive(Clone, Debug)]
struct Embeddings {
    words: Embedding,
    /// With the first token type added in, since a lone sentence has no other.
    positions: Embedding,
}

impl Embeddings {
    /// Gives `[tokens, hidden]`.
    fn forward(&self, batch: &Batch) -> Result<Tensor> {
        let words = self.words.forward(&indices(&batch.ids)?)?;
        words + self.positions.forward(&indices(&batch.positions)?)?
    }

    fn size_in_bytes(&self) -> usize {
        bytes([self.words.embeddings(), self.positions.embeddings()])
    }
}

fn indices(values: &[u32]) -> Result<Tensor> {
    Tensor::new(values, &Device::Cpu)
}

fn bytes<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> usize {
    tensors.into_iter().map(Tensor::elem_count).sum::<usize>() * size_of::<f32>()
}
