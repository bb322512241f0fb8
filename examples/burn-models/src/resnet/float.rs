//! ResNet on Burn's built-in layers.

use std::path::Path;

use anyhow::{Context, Result};
use burn::module::{Module, Param};
use burn::tensor::Tensor;
use burn::tensor::activation::relu;
use burn_nn::conv::Conv2d;
use burn_nn::pool::MaxPool2dConfig;
use burn_nn::{Linear, PaddingConfig2d};
use quantlane_example_pipelines::classify::{Architecture, BlockSpec, ConvSpec, NORM_EPSILON};
use quantlane_example_pipelines::hub::Weights;

use crate::check_finite;

/// The f32 model, with its batch norms folded into its convolutions.
#[derive(Module, Debug)]
pub struct ResNet {
    #[module(skip)]
    pub(super) architecture: Architecture,
    pub(super) stem: Conv2d,
    pub(super) blocks: Vec<Block>,
    pub(super) fc: Linear,
}

#[derive(Module, Debug)]
pub(super) struct Block {
    pub(super) branch: Vec<Conv2d>,
    pub(super) downsample: Option<Conv2d>,
}

impl ResNet {
    /// Loads a safetensors checkpoint, which also gives the depth and the kind of block.
    ///
    /// # Errors
    /// As [`Architecture::read`], and if a weight is not finite.
    pub fn load(path: &Path) -> Result<Self> {
        let architecture = Architecture::read(path)?;
        Self::read(architecture, path).with_context(|| format!("cannot use {}", path.display()))
    }

    fn read(architecture: Architecture, path: &Path) -> Result<Self> {
        let weights = Weights::load(path)?;
        let (features, classes) = (architecture.features, architecture.classes);
        let fc = Linear {
            weight: Param::from_tensor(
                read(&weights, "fc.weight", [classes, features])?.transpose(),
            ),
            bias: Some(Param::from_tensor(read(&weights, "fc.bias", [classes])?)),
        };
        let blocks = architecture.blocks.iter();
        Ok(Self {
            stem: folded_conv(&architecture.stem, &weights)?,
            blocks: blocks
                .map(|spec| Block::load(spec, &weights))
                .collect::<Result<_>>()?,
            fc,
            architecture,
        })
    }

    /// The logits, `[n, classes]`, of normalized photos, `[n, 3, h, w]`.
    pub fn forward(&self, x: Tensor<4>) -> Tensor<2> {
        let mut x = max_pool(relu(self.stem.forward(x)));
        for block in &self.blocks {
            x = block.forward(x);
        }
        let features = x.flatten::<3>(2, 3).mean_dim(2);
        self.fc.forward(features.flatten(1, 2))
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.num_params() * size_of::<f32>()
    }
}

impl Block {
    fn load(spec: &BlockSpec, weights: &Weights) -> Result<Self> {
        let conv = |spec| folded_conv(spec, weights);
        Ok(Self {
            branch: spec.branch.iter().map(conv).collect::<Result<_>>()?,
            downsample: spec.downsample.as_ref().map(conv).transpose()?,
        })
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let mut y = self.branch[0].forward(x.clone());
        for conv in &self.branch[1..] {
            y = conv.forward(relu(y));
        }
        relu(match &self.downsample {
            Some(conv) => y + conv.forward(x),
            None => y + x,
        })
    }
}

fn folded_conv(spec: &ConvSpec, weights: &Weights) -> Result<Conv2d> {
    let norm = |part| read(weights, &format!("{}.{part}", spec.norm), [spec.outputs]);
    let factor = norm("weight")? / (norm("running_var")? + NORM_EPSILON).sqrt();
    let bias = norm("bias")? - factor.clone() * norm("running_mean")?;
    // A negative variance shows only here.
    check_finite(&spec.norm, &super::values(bias.clone()))?;
    let weight = read(weights, &format!("{}.weight", spec.name), spec.shape())?;
    let pad = spec.kernel / 2;
    Ok(Conv2d {
        weight: Param::from_tensor(weight * factor.reshape([spec.outputs, 1, 1, 1])),
        bias: Some(Param::from_tensor(bias)),
        stride: [spec.stride; 2],
        kernel_size: [spec.kernel; 2],
        dilation: [1, 1],
        groups: 1,
        padding: PaddingConfig2d::Explicit(pad, pad, pad, pad),
    })
}

fn read<const D: usize>(weights: &Weights, name: &str, shape: [usize; D]) -> Result<Tensor<D>> {
    let values = weights.get(name, &shape)?;
    check_finite(name, &values)?;
    Ok(super::tensor(values, shape))
}

/// The pooling after the stem.
pub(super) fn max_pool(x: Tensor<4>) -> Tensor<4> {
    MaxPool2dConfig::new([3, 3])
        .with_strides([2, 2])
        .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
        .init()
        .forward(x)
}
