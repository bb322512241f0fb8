//! A vision transformer, written once: this code runs it in float and in int8.

use candle_core::{Device, Module, Result, Tensor};
use quantlane_candle::Activation;
use quantlane_candle::nn::{
    Attention, Conv2d, Conv2dConfig, FusedLinear, LayerNorm, Linear, VarBuilder, conv2d,
    fused_linear, layer_norm, linear, linear_with_activation,
};
use quantlane_example_pipelines::classify::{Pixels, VitConfig};

use crate::Network;

/// The classifier of transformers' ViT.
pub struct Vit {
    patches: Conv2d,
    class_token: Tensor,
    positions: Tensor,
    layers: Vec<Layer>,
    norm: LayerNorm,
    classifier: Linear,
}

impl Network for Vit {
    type Config = VitConfig;
    type Input = Pixels;

    fn new(config: &VitConfig, vb: &VarBuilder) -> Result<Self> {
        let (hidden, patch) = (config.hidden_size, config.patch_size);
        let layers =
            (0..config.num_hidden_layers).map(|i| Layer::new(config, &vb.pp("layers").pp(i)));
        Ok(Self {
            patches: conv2d(
                3,
                hidden,
                patch,
                Conv2dConfig {
                    stride: patch,
                    ..Default::default()
                },
                vb.pp("patches"),
            )?,
            class_token: vb.get((1, hidden), "class_token")?,
            positions: vb.get((config.tokens(), hidden), "positions")?,
            layers: layers.collect::<Result<_>>()?,
            norm: layer_norm(hidden, config.layer_norm_eps, vb.pp("norm"))?,
            classifier: linear(hidden, config.num_labels, vb.pp("classifier"))?,
        })
    }

    /// One photo's logits.
    fn run(&mut self, photo: &Pixels) -> Result<Tensor> {
        let pixels = Tensor::from_slice(&photo.values, &photo.shape, &Device::Cpu)?;
        let patches = self
            .patches
            .forward(&pixels)?
            .squeeze(0)?
            .flatten_from(1)?
            .t()?
            .contiguous()?;
        let mut x = (Tensor::cat(&[&self.class_token, &patches], 0)? + &self.positions)?;
        for (i, layer) in self.layers.iter().enumerate() {
            // Nothing reads the patches' last states.
            let kept = if i + 1 == self.layers.len() {
                1
            } else {
                x.dim(0)?
            };
            x = layer.forward(&x, kept)?;
        }
        self.classifier
            .forward(&self.norm.forward(&x.narrow(0, 0, 1)?)?)
    }
}

struct Layer {
    attention_norm: LayerNorm,
    qkv: FusedLinear<3>,
    attention: Attention,
    attention_output: Linear,
    intermediate_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
}

impl Layer {
    fn new(config: &VitConfig, vb: &VarBuilder) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let norm = |name| layer_norm(hidden, config.layer_norm_eps, vb.pp(name));
        Ok(Self {
            attention_norm: norm("attention_norm")?,
            qkv: fused_linear(
                hidden,
                ["query", "key", "value"].map(|name| (name, hidden)),
                config.qkv_bias,
                vb.pp("qkv"),
            )?,
            attention: Attention::new(config.num_attention_heads),
            attention_output: linear(hidden, hidden, vb.pp("attention_output"))?,
            intermediate_norm: norm("intermediate_norm")?,
            intermediate: linear_with_activation(
                hidden,
                inner,
                true,
                Activation::Gelu,
                vb.pp("intermediate"),
            )?,
            output: linear(inner, hidden, vb.pp("output"))?,
        })
    }

    /// The next states of the first `kept` tokens.
    fn forward(&self, x: &Tensor, kept: usize) -> Result<Tensor> {
        let [q, k, v] = self.qkv.forward(&self.attention_norm.forward(x)?)?;
        let attended = self
            .attention
            .forward(&q, &k, &v, &[x.dim(0)?])?
            .narrow(0, 0, kept)?;
        let x = self
            .attention_output
            .forward_residual(&attended, &x.narrow(0, 0, kept)?)?;
        let inner = self
            .intermediate
            .forward(&self.intermediate_norm.forward(&x)?)?;
        self.output.forward_residual(&inner, &x)
    }
}
