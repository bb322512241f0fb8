//! Tables of embeddings.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;

use super::scope;

/// [`candle_nn::Embedding`]. Its table stays in float, and is saved with the model.
#[derive(Clone, Debug)]
pub struct Embedding(candle_nn::Embedding);

impl Embedding {
    /// A layer that looks up the rows of `embeddings`, which are `hidden_size` long.
    pub fn new(embeddings: Tensor, hidden_size: usize) -> Self {
        scope::with(|scope| scope.note_table(&embeddings));
        Self(candle_nn::Embedding::new(embeddings, hidden_size))
    }

    /// The table.
    pub fn embeddings(&self) -> &Tensor {
        self.0.embeddings()
    }

    /// The length of a row.
    pub fn hidden_size(&self) -> usize {
        self.0.hidden_size()
    }
}

impl Module for Embedding {
    fn forward(&self, indexes: &Tensor) -> Result<Tensor> {
        self.0.forward(indexes)
    }
}

/// As [`candle_nn::embedding()`].
pub fn embedding(in_size: usize, out_size: usize, vb: VarBuilder) -> Result<Embedding> {
    let float = candle_nn::embedding(in_size, out_size, vb)?;
    Ok(Embedding::new(float.embeddings().clone(), out_size))
}
