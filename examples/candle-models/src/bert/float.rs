//! BERT on candle's built-in layers.

use std::path::Path;

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder, embedding, layer_norm, linear};
use quantlane_example_pipelines::embed::{Batch, Config, Encoder};

use super::{Embeddings, bytes};
use crate::check_finite;

/// The f32 model.
#[derive(Clone, Debug)]
pub struct Bert {
    pub(super) embeddings: Embeddings,
    pub(super) norm: LayerNorm,
    pub(super) layers: Vec<Layer>,
    pub(super) config: Config,
}

impl Bert {
    /// Reads a safetensors file with the tensor names of transformers.
    ///
    /// # Errors
    /// If the file cannot be read, or a tensor is missing, is not finite or does not fit `config`.
    pub fn load(config: &Config, weights: impl AsRef<Path>) -> Result<Self> {
        let tensors = candle_core::safetensors::load(weights, &Device::Cpu)?;
        for (name, tensor) in &tensors {
            if name.contains("embeddings.") || name.contains("encoder.") {
                check_finite(name, tensor)?;
            }
        }
        let mut vb = VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu);
        // A checkpoint with a task's head keeps its encoder under this name.
        if vb.contains_tensor("bert.embeddings.word_embeddings.weight") {
            vb = vb.pp("bert");
        }

        let (hidden, tables) = (config.hidden_size, vb.pp("embeddings"));
        let table = |rows, name| embedding(rows, hidden, tables.pp(name));
        let positions = table(config.max_position_embeddings, "position_embeddings")?;
        let types = table(config.type_vocab_size, "token_type_embeddings")?;
        let positions = positions
            .embeddings()
            .broadcast_add(&types.embeddings().get(0)?)?;
        Ok(Self {
            embeddings: Embeddings {
                words: table(config.vocab_size, "word_embeddings")?,
                positions: Embedding::new(positions, hidden),
            },
            norm: layer_norm(hidden, config.layer_norm_eps, tables.pp("LayerNorm"))?,
            layers: (0..config.num_hidden_layers)
                .map(|i| Layer::load(config, &vb.pp("encoder.layer").pp(i)))
                .collect::<Result<_>>()?,
            config: config.clone(),
        })
    }

    /// The embeddings of a batch's sentences, as `[sentences, hidden]` with rows of length 1.
    ///
    /// # Errors
    /// If the batch was packed for a larger model.
    pub fn forward(&self, batch: &Batch) -> Result<Tensor> {
        let x = self.states(batch)?;
        let means = batch
            .spans()
            .map(|(start, length)| x.narrow(0, start, length)?.mean(0));
        normalize(&Tensor::stack(&means.collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// The last layer's states, as `[tokens, hidden]`.
    fn states(&self, batch: &Batch) -> Result<Tensor> {
        let mut x = self.norm.forward(&self.embeddings.forward(batch)?)?;
        for layer in &self.layers {
            x = layer.forward(&x, self.config.num_attention_heads, batch)?;
        }
        Ok(x)
    }
}

impl Encoder for Bert {
    fn embed(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(self.forward(batch)?.flatten_all()?.to_vec1()?)
    }

    fn token_states(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(self.states(batch)?.flatten_all()?.to_vec1()?)
    }

    fn size_in_bytes(&self) -> usize {
        let layers: usize = self.layers.iter().map(Layer::size_in_bytes).sum();
        self.embeddings.size_in_bytes() + norm_bytes(&self.norm) + layers
    }
}

#[derive(Clone, Debug)]
pub(super) struct Layer {
    /// The query, key and value projections as one, which reads its input once.
    pub qkv: Linear,
    pub attention_output: Linear,
    pub attention_norm: LayerNorm,
    pub intermediate: Linear,
    pub output: Linear,
    pub output_norm: LayerNorm,
}

impl Layer {
    fn load(config: &Config, vb: &VarBuilder) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let norm = |name| layer_norm(hidden, config.layer_norm_eps, vb.pp(name));
        let qkv = |shape: &[usize], name| {
            let part = |part| vb.pp("attention.self").pp(part).get(shape, name);
            Tensor::cat(&[part("query")?, part("key")?, part("value")?], 0)
        };
        Ok(Self {
            qkv: Linear::new(
                qkv(&[hidden, hidden], "weight")?,
                Some(qkv(&[hidden], "bias")?),
            ),
            attention_output: linear(hidden, hidden, vb.pp("attention.output.dense"))?,
            attention_norm: norm("attention.output.LayerNorm")?,
            intermediate: linear(hidden, inner, vb.pp("intermediate.dense"))?,
            output: linear(inner, hidden, vb.pp("output.dense"))?,
            output_norm: norm("output.LayerNorm")?,
        })
    }

    fn forward(&self, x: &Tensor, heads: usize, batch: &Batch) -> Result<Tensor> {
        let qkv = self.qkv.forward(x)?;
        let sentences = batch
            .spans()
            .map(|(start, length)| attend(&qkv.narrow(0, start, length)?, heads));
        let attended = Tensor::cat(&sentences.collect::<Result<Vec<_>>>()?, 0)?;
        let x = self
            .attention_norm
            .forward(&(self.attention_output.forward(&attended)? + x)?)?;
        let inner = self.intermediate.forward(&x)?.gelu_erf()?;
        self.output_norm
            .forward(&(self.output.forward(&inner)? + x)?)
    }

    fn size_in_bytes(&self) -> usize {
        let linears = [
            &self.qkv,
            &self.attention_output,
            &self.intermediate,
            &self.output,
        ];
        let linears = linears.map(|linear| bytes([linear.weight()]) + bytes(linear.bias()));
        linears.iter().sum::<usize>()
            + norm_bytes(&self.attention_norm)
            + norm_bytes(&self.output_norm)
    }
}

/// Attention within one sentence, from `[tokens, 3 * hidden]` to `[tokens, hidden]`.
fn attend(qkv: &Tensor, heads: usize) -> Result<Tensor> {
    let tokens = qkv.dim(0)?;
    let qkv = qkv
        .reshape((tokens, 3, heads, ()))?
        .permute((1, 2, 0, 3))?
        .contiguous()?;
    let (q, k, v) = (qkv.get(0)?, qkv.get(1)?, qkv.get(2)?);
    let scores = (q.matmul(&k.t()?)? / (q.dim(2)? as f64).sqrt())?;
    softmax_last_dim(&scores)?
        .matmul(&v)?
        .transpose(0, 1)?
        .reshape((tokens, ()))
}

/// Scales each row to length 1.
fn normalize(x: &Tensor) -> Result<Tensor> {
    x.broadcast_div(&x.sqr()?.sum_keepdim(1)?.sqrt()?.maximum(1e-12)?)
}

fn norm_bytes(norm: &LayerNorm) -> usize {
    bytes([norm.weight()]) + bytes(norm.bias())
}
