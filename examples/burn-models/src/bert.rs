//! BERT, written once: this code runs it in float and in int8.

use burn::module::{Module, Param};
use burn::tensor::{Device, Int, Tensor, TensorData};
use quantlane_burn::nn::{
    Attention, FusedLinear, Initializer, LayerNorm, LayerNormConfig, Linear, LinearConfig,
};
use quantlane_burn::{Activation, Result};
use quantlane_example_pipelines::embed::{Batch, Config};

use crate::Network;

/// The encoder of BERT and RoBERTa.
#[derive(Module, Debug)]
pub struct Bert {
    words: Param<Tensor<2>>,
    /// Once for each token type in use, whose own row is added in.
    positions: Param<Tensor<2>>,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

impl Network for Bert {
    type Config = Config;
    type Input = Batch;

    fn new(config: &Config, max_layers: usize, device: &Device) -> anyhow::Result<Self> {
        let table = |rows| Initializer::Zeros.init([rows, config.hidden_size], device);
        let layers =
            (0..config.num_hidden_layers.min(max_layers)).map(|_| Layer::new(config, device));
        Ok(Self {
            words: table(config.vocab_size),
            positions: table(config.max_position_embeddings),
            norm: norm(config, device),
            layers: layers.collect::<Result<_>>()?,
        })
    }

    /// The last layer's states, as `[tokens, hidden]`.
    fn run(&self, batch: &Batch) -> Result<Tensor<2>> {
        let rows = |table: &Param<Tensor<2>>, rows: &[u32]| {
            let rows = Tensor::<1, Int>::from_data(TensorData::from(rows), &table.device());
            table.val().select(0, rows)
        };
        let x = rows(&self.words, &batch.ids) + rows(&self.positions, &batch.positions);
        self.layers
            .iter()
            .try_fold(self.norm.try_forward(x)?, |x, layer| {
                layer.forward(x, &batch.lengths)
            })
    }
}

#[derive(Module, Debug)]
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
    fn new(config: &Config, device: &Device) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
        Ok(Self {
            qkv: FusedLinear::new([hidden; 3].map(|outputs| linear(hidden, outputs)))?
                .with_names(["query", "key", "value"]),
            attention: Attention::new(config.num_attention_heads),
            attention_output: linear(hidden, hidden),
            attention_norm: norm(config, device),
            intermediate: linear(hidden, inner).with_activation(Activation::Gelu),
            output: linear(inner, hidden),
            output_norm: norm(config, device),
        })
    }

    fn forward(&self, x: Tensor<2>, lengths: &[usize]) -> Result<Tensor<2>> {
        let [q, k, v] = self.qkv.forward(x.clone())?;
        let attended = self.attention.forward(q, k, v, lengths)?;
        let x = self
            .attention_norm
            .try_forward(self.attention_output.forward_residual(attended, x)?)?;
        let inner = self.intermediate.try_forward(x.clone())?;
        self.output_norm
            .try_forward(self.output.forward_residual(inner, x)?)
    }
}

fn norm(config: &Config, device: &Device) -> LayerNorm {
    LayerNormConfig::new(config.hidden_size)
        .with_epsilon(config.layer_norm_eps)
        .init(device)
}
