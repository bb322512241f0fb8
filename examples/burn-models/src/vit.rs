//! A vision transformer, written once: this code runs it in float and in int8.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use quantlane_burn::nn::conv::{Conv2d, Conv2dConfig};
use quantlane_burn::nn::{
    Attention, FusedLinear, Initializer, LayerNorm, LayerNormConfig, Linear, LinearConfig,
};
use quantlane_burn::{Activation, Result};
use quantlane_example_pipelines::classify::{Pixels, VitConfig};

use crate::Network;
use crate::model::input;

/// The classifier of transformers' ViT.
#[derive(Module, Debug)]
pub struct Vit {
    patches: Conv2d,
    class_token: Param<Tensor<2>>,
    positions: Param<Tensor<2>>,
    layers: Vec<Layer>,
    norm: LayerNorm,
    classifier: Linear,
}

impl Network for Vit {
    type Config = VitConfig;
    type Input = Pixels;

    fn new(config: &VitConfig, max_layers: usize, device: &Device) -> anyhow::Result<Self> {
        let (hidden, patch) = (config.hidden_size, [config.patch_size; 2]);
        let layers =
            (0..config.num_hidden_layers.min(max_layers)).map(|_| Layer::new(config, device));
        Ok(Self {
            patches: Conv2dConfig::new([3, hidden], patch)
                .with_stride(patch)
                .init(device),
            class_token: Initializer::Zeros.init([1, hidden], device),
            positions: Initializer::Zeros.init([config.tokens(), hidden], device),
            layers: layers.collect::<Result<_>>()?,
            norm: norm(config, device),
            classifier: LinearConfig::new(hidden, config.num_labels).init(device),
        })
    }

    /// One photo's logits.
    fn run(&self, photo: &Pixels) -> Result<Tensor<2>> {
        let patches = self.patches.try_forward(input(photo))?;
        let patches = patches.flatten::<3>(2, 3).squeeze_dim::<2>(0).transpose();
        let mut x = Tensor::cat(vec![self.class_token.val(), patches], 0) + self.positions.val();
        for (i, layer) in self.layers.iter().enumerate() {
            // Nothing reads the patches' last states.
            let kept = if i + 1 == self.layers.len() {
                1
            } else {
                x.dims()[0]
            };
            x = layer.forward(x, kept)?;
        }
        self.classifier
            .try_forward(self.norm.try_forward(x.narrow(0, 0, 1))?)
    }
}

#[derive(Module, Debug)]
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
    fn new(config: &VitConfig, device: &Device) -> Result<Self> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
        let part = |outputs| {
            LinearConfig::new(hidden, outputs)
                .with_bias(config.qkv_bias)
                .init(device)
        };
        Ok(Self {
            attention_norm: norm(config, device),
            qkv: FusedLinear::new([hidden; 3].map(part))?.with_names(["query", "key", "value"]),
            attention: Attention::new(config.num_attention_heads),
            attention_output: linear(hidden, hidden),
            intermediate_norm: norm(config, device),
            intermediate: linear(hidden, inner).with_activation(Activation::Gelu),
            output: linear(inner, hidden),
        })
    }

    /// The next states of the first `kept` tokens.
    fn forward(&self, x: Tensor<2>, kept: usize) -> Result<Tensor<2>> {
        let [q, k, v] = self
            .qkv
            .forward(self.attention_norm.try_forward(x.clone())?)?;
        let attended = self
            .attention
            .forward(q, k, v, &[x.dims()[0]])?
            .narrow(0, 0, kept);
        let x = self
            .attention_output
            .forward_residual(attended, x.narrow(0, 0, kept))?;
        let inner = self
            .intermediate
            .try_forward(self.intermediate_norm.try_forward(x.clone())?)?;
        self.output.forward_residual(inner, x)
    }
}

fn norm(config: &VitConfig, device: &Device) -> LayerNorm {
    LayerNormConfig::new(config.hidden_size)
        .with_epsilon(config.layer_norm_eps)
        .init(device)
}
