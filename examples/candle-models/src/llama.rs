//! Llama, written once: this code runs it in float and in int8.

use candle_core::{DType, Device, Module, Result, Tensor, bail};
use quantlane_candle::Activation;
use quantlane_candle::nn::{
    Attention, AttentionCache, Embedding, FusedLinear, Gate, Linear, RmsNorm, VarBuilder,
    embedding, fused_linear, linear_b, linear_no_bias, rms_norm,
};
use quantlane_example_pipelines::generate::{LlamaConfig, Tokens};

use crate::Network;

/// A decoder with a cache, which gives the logits of the tokens that come next.
pub struct Llama {
    words: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    /// Absent if it is tied to `words`.
    output: Option<Linear>,
}

impl Network for Llama {
    type Config = LlamaConfig;
    type Input = Tokens;

    fn new(config: &LlamaConfig, vb: &VarBuilder) -> Result<Self> {
        let (words, hidden) = (config.vocab_size, config.hidden_size);
        let layers =
            (0..config.num_hidden_layers).map(|i| Layer::new(config, &vb.pp("layers").pp(i)));
        Ok(Self {
            words: embedding(words, hidden, vb.pp("words"))?,
            layers: layers.collect::<Result<_>>()?,
            norm: rms_norm(hidden, config.rms_norm_eps, vb.pp("norm"))?,
            output: (!config.tie_word_embeddings)
                .then(|| linear_no_bias(hidden, words, vb.pp("output")))
                .transpose()?,
        })
    }

    fn run(&mut self, Tokens { ids, start, rows }: &Tokens) -> Result<Tensor> {
        let mut x = self.words.forward(&Tensor::new(&ids[..], &Device::Cpu)?)?;
        for layer in &mut self.layers {
            if layer.cache.len() < *start {
                bail!(
                    "the model has seen {} tokens, so it cannot go on from {start}",
                    layer.cache.len()
                );
            }
            layer.cache.truncate(*start);
            x = layer.forward(&x)?;
        }
        if *rows == 0 {
            return Tensor::zeros(0, DType::F32, &Device::Cpu);
        }
        let x = self
            .norm
            .forward(&x.narrow(0, ids.len().saturating_sub(*rows), *rows)?)?;
        match &self.output {
            Some(output) => output.forward(&x),
            None => self.words.project(&x),
        }
    }
}

struct Layer {
    attention_norm: RmsNorm,
    qkv: FusedLinear<3>,
    attention: Attention,
    cache: AttentionCache,
    attention_output: Linear,
    mlp_norm: RmsNorm,
    gate_up: FusedLinear<2>,
    gate: Gate,
    down: Linear,
}

impl Layer {
    fn new(config: &LlamaConfig, vb: &VarBuilder) -> Result<Self> {
        let (hidden, inner, [q, k, v]) = (
            config.hidden_size,
            config.intermediate_size,
            config.qkv_widths(),
        );
        let norm = |name| rms_norm(hidden, config.rms_norm_eps, vb.pp(name));
        Ok(Self {
            attention_norm: norm("attention_norm")?,
            qkv: fused_linear(
                hidden,
                [("q", q), ("k", k), ("v", v)],
                config.attention_bias,
                vb.pp("qkv"),
            )?,
            attention: Attention::from_options(config.attention).with_rope(config.rope.clone()),
            cache: AttentionCache::new(),
            attention_output: linear_b(
                q,
                hidden,
                config.attention_bias,
                vb.pp("attention_output"),
            )?,
            mlp_norm: norm("mlp_norm")?,
            gate_up: fused_linear(
                hidden,
                [("gate", inner), ("up", inner)],
                config.mlp_bias,
                vb.pp("gate_up"),
            )?,
            gate: Gate::new(Activation::Silu),
            down: linear_b(inner, hidden, config.mlp_bias, vb.pp("down"))?,
        })
    }

    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let [q, k, v] = self.qkv.forward(&self.attention_norm.forward(x)?)?;
        let attended = self.attention.forward_cached(&q, &k, &v, &mut self.cache)?;
        let x = self.attention_output.forward_residual(&attended, x)?;
        let [gate, up] = self.gate_up.forward(&self.mlp_norm.forward(&x)?)?;
        self.down
            .forward_residual(&self.gate.forward(&gate, &up)?, &x)
    }
}
