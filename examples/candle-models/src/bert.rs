//! BERT, written once: this code runs it in float and in int8.

use candle_core::{Device, Module, Result, Tensor};
use quantlane_candle::Activation;
use quantlane_candle::nn::{
    Attention, Embedding, FusedLinear, LayerNorm, Linear, VarBuilder, fused_linear, layer_norm,
    linear, linear_with_activation,
};
use quantlane_example_pipelines::embed::{Batch, Config};

use crate::Network;

/// The encoder of BERT and RoBERTa.
pub struct Bert {
    words: Embedding,
    /// Once for each token type in use, whose own row is added in.
    positions: Embedding,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

impl Network for Bert {
    type Config = Config;
    type Input = Batch;

    fn new(config: &Config, vb: &VarBuilder) -> Result<Self> {
        let hidden = config.hidden_size;
        let table = |rows, name| {
            vb.get((rows, hidden), name)
                .map(|rows| Embedding::new(rows, hidden))
        };
        let layers =
            (0..config.num_hidden_layers).map(|i| Layer::new(config, &vb.pp("layers").pp(i)));
        Ok(Self {
            words: table(config.vocab_size, "words")?,
            positions: table(config.max_position_embeddings, "positions")?,
            norm: layer_norm(hidden, config.layer_norm_eps, vb.pp("norm"))?,
            layers: layers.collect::<Result<_>>()?,
        })
    }

    /// The last layer's states, as `[tokens, hidden]`.
    fn run(&mut self, batch: &Batch) -> Result<Tensor> {
        let rows =
            |table: &Embedding, rows: &[u32]| table.forward(&Tensor::new(rows, &Device::Cpu)?);
        let x = (rows(&self.words, &batch.ids)? + rows(&self.positions, &batch.positions)?)?;
        self.layers
            .iter()
            .try_fold(self.norm.forward(&x)?, |x, layer| {
                layer.forward(&x, &batch.lengths)
            })
    }
}

struct Layer {
    qkv: FusedLinear<3>,
    attention: Attention,
    attention_output: Linear,
    attention_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
    output_norm: LayerNorm,
}

impl Layer {
    fn new(config: &Config, vb: &VarBuilder) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let norm = |name| layer_norm(hidden, config.layer_norm_eps, vb.pp(name));
        let parts = ["query", "key", "value"].map(|name| (name, hidden));
        Ok(Self {
            qkv: fused_linear(hidden, parts, true, vb.pp("qkv"))?,
            attention: Attention::new(config.num_attention_heads),
            attention_output: linear(hidden, hidden, vb.pp("attention_output"))?,
            attention_norm: norm("attention_norm")?,
            intermediate: linear_with_activation(
                hidden,
                inner,
                true,
                Activation::Gelu,
                vb.pp("intermediate"),
            )?,
            output: linear(inner, hidden, vb.pp("output"))?,
            output_norm: norm("output_norm")?,
        })
    }

    fn forward(&self, x: &Tensor, lengths: &[usize]) -> Result<Tensor> {
        let [q, k, v] = self.qkv.forward(x)?;
        let attended = self.attention.forward(&q, &k, &v, lengths)?;
        let x = self
            .attention_norm
            .forward(&self.attention_output.forward_residual(&attended, x)?)?;
        let inner = self.intermediate.forward(&x)?;
        self.output_norm
            .forward(&self.output.forward_residual(&inner, &x)?)
    }
}
