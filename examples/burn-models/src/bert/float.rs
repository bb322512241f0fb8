//! BERT on Burn's built-in layers.

use std::path::Path;

use anyhow::Result;
use burn::module::{Module, Param};
use burn::tensor::activation::gelu;
use burn::tensor::module::attention;
use burn::tensor::{Device, Tensor, TensorData};
use burn_nn::{LayerNorm, LayerNormConfig, Linear};
use quantlane_example_pipelines::embed::{Batch, Config, Encoder};
use quantlane_example_pipelines::hub::Weights;

use super::Embeddings;
use crate::check_finite;

/// The f32 model.
#[derive(Module, Debug)]
pub struct Bert {
    pub(super) embeddings: Embeddings,
    pub(super) norm: LayerNorm,
    pub(super) layers: Vec<Layer>,
    pub(super) heads: usize,
    /// Burn's layer norms keep theirs private.
    pub(super) epsilon: f64,
}

impl Bert {
    /// Reads a safetensors file with the tensor names of transformers.
    ///
    /// # Errors
    /// If the file cannot be read, or a tensor is missing, is not finite or does not fit `config`.
    pub fn load(config: &Config, weights: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let weights = Weights::load(weights)?;
        // A checkpoint with a task's head keeps its encoder under this name.
        let nested = weights
            .shape("bert.embeddings.word_embeddings.weight")
            .is_some();
        let prefix = if nested { "bert." } else { "" };
        let loader = Loader {
            weights,
            prefix,
            config,
            device,
        };

        let table = |rows, name| {
            loader.tensor(
                &format!("embeddings.{name}.weight"),
                [rows, config.hidden_size],
            )
        };
        let words = table(config.vocab_size, "word_embeddings")?;
        let positions = table(config.max_position_embeddings, "position_embeddings")?;
        let types = table(config.type_vocab_size, "token_type_embeddings")?;
        Ok(Self {
            embeddings: Embeddings::new(words, positions + types.narrow(0, 0, 1)),
            norm: loader.norm("embeddings.LayerNorm")?,
            layers: (0..config.num_hidden_layers)
                .map(|i| Layer::load(&loader, i))
                .collect::<Result<_>>()?,
            heads: config.num_attention_heads,
            epsilon: config.layer_norm_eps,
        })
    }

    /// The embeddings of a batch's sentences, as `[sentences, hidden]` with rows of length 1.
    ///
    /// # Panics
    /// If the batch was packed for a larger model.
    pub fn forward(&self, batch: &Batch) -> Tensor<2> {
        let x = self.states(batch);
        let means = batch
            .spans()
            .map(|(start, length)| x.clone().narrow(0, start, length).mean_dim(0));
        normalize(Tensor::cat(means.collect(), 0))
    }

    /// The last layer's states, as `[tokens, hidden]`.
    fn states(&self, batch: &Batch) -> Tensor<2> {
        let mut x = self.norm.forward(self.embeddings.forward(batch));
        for layer in &self.layers {
            x = layer.forward(x, self.heads, batch);
        }
        x
    }
}

impl Encoder for Bert {
    fn embed(&self, batch: &Batch) -> Result<Vec<f32>> {
        Ok(self.forward(batch).into_data().try_into_vec()?)
    }

    fn token_states(&self, batch: &Batch) -> Result<Vec<f32>> {
        Ok(self.states(batch).into_data().try_into_vec()?)
    }

    fn size_in_bytes(&self) -> usize {
        self.num_params() * size_of::<f32>()
    }
}

#[derive(Module, Debug)]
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
    fn load(loader: &Loader, index: usize) -> Result<Self> {
        let (hidden, inner) = (loader.config.hidden_size, loader.config.intermediate_size);
        let name = |part| format!("encoder.layer.{index}.{part}");
        let qkv = [
            "attention.self.query",
            "attention.self.key",
            "attention.self.value",
        ];
        Ok(Self {
            qkv: loader.linear(&qkv.map(name), hidden, hidden)?,
            attention_output: loader.linear(&[name("attention.output.dense")], hidden, hidden)?,
            attention_norm: loader.norm(&name("attention.output.LayerNorm"))?,
            intermediate: loader.linear(&[name("intermediate.dense")], hidden, inner)?,
            output: loader.linear(&[name("output.dense")], inner, hidden)?,
            output_norm: loader.norm(&name("output.LayerNorm"))?,
        })
    }

    fn forward(&self, x: Tensor<2>, heads: usize, batch: &Batch) -> Tensor<2> {
        let qkv = self.qkv.forward(x.clone());
        let sentences = batch
            .spans()
            .map(|(start, length)| attend(qkv.clone().narrow(0, start, length), heads));
        let attended = Tensor::cat(sentences.collect(), 0);
        let x = self
            .attention_norm
            .forward(self.attention_output.forward(attended) + x);
        let inner = gelu(self.intermediate.forward(x.clone()));
        self.output_norm.forward(self.output.forward(inner) + x)
    }
}

/// Attention within one sentence, from `[tokens, 3 * hidden]` to `[tokens, hidden]`.
fn attend(qkv: Tensor<2>, heads: usize) -> Tensor<2> {
    let [tokens, width] = qkv.dims();
    let hidden = width / 3;
    let qkv = qkv
        .reshape([tokens, 3, heads, hidden / heads])
        .permute([1, 2, 0, 3]);
    let [q, k, v] = [0, 1, 2].map(|i| qkv.clone().narrow(0, i, 1));
    attention(q, k, v, None, None, Default::default())
        .swap_dims(1, 2)
        .reshape([tokens, hidden])
}

/// Scales each row to length 1.
fn normalize(x: Tensor<2>) -> Tensor<2> {
    x.clone() / x.square().sum_dim(1).sqrt().clamp_min(1e-12)
}

/// Makes Burn's layers from PyTorch's tensors.
struct Loader<'a> {
    weights: Weights,
    prefix: &'a str,
    config: &'a Config,
    device: &'a Device,
}

impl Loader<'_> {
    fn tensor<const D: usize>(&self, name: &str, shape: [usize; D]) -> Result<Tensor<D>> {
        let name = format!("{}{name}", self.prefix);
        let values = self.weights.get(&name, &shape)?;
        check_finite(&name, &values)?;
        Ok(Tensor::from_data(
            TensorData::new(values, shape),
            self.device,
        ))
    }

    /// One layer with the outputs of all of `names`, side by side.
    fn linear(&self, names: &[String], inputs: usize, outputs: usize) -> Result<Linear> {
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for name in names {
            weights.push(
                self.tensor(&format!("{name}.weight"), [outputs, inputs])?
                    .transpose(),
            );
            biases.push(self.tensor(&format!("{name}.bias"), [outputs])?);
        }
        Ok(Linear {
            weight: Param::from_tensor(Tensor::cat(weights, 1)),
            bias: Some(Param::from_tensor(Tensor::cat(biases, 0))),
        })
    }

    fn norm(&self, name: &str) -> Result<LayerNorm> {
        let hidden = self.config.hidden_size;
        // The first BERT checkpoints have TensorFlow's names.
        let param = |part, old_part| {
            let old = format!("{}{name}.{old_part}", self.prefix);
            let part = self.weights.shape(&old).map_or(part, |_| old_part);
            self.tensor(&format!("{name}.{part}"), [hidden])
                .map(Param::from_tensor)
        };
        let config = LayerNormConfig::new(hidden).with_epsilon(self.config.layer_norm_eps);
        let mut norm = config.init(self.device);
        norm.gamma = param("weight", "gamma")?;
        norm.beta = Some(param("bias", "beta")?);
        Ok(norm)
    }
}
