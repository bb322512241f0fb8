//! ResNet on candle's built-in layers.

use std::path::Path;

use anyhow::Context;
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Conv2d, Conv2dConfig, Linear, VarBuilder};
use quantlane_example_pipelines::classify::{Architecture, BlockSpec, ConvSpec, NORM_EPSILON};

use crate::check_finite;

/// The f32 model, with its batch norms folded into its convolutions.
#[derive(Clone, Debug)]
pub struct ResNet {
    pub(super) architecture: Architecture,
    pub(super) stem: Conv2d,
    pub(super) blocks: Vec<Block>,
    pub(super) fc: Linear,
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    pub(super) branch: Vec<Conv2d>,
    pub(super) downsample: Option<Conv2d>,
}

impl ResNet {
    /// Loads a safetensors checkpoint, which also gives the depth and the kind of block.
    ///
    /// # Errors
    /// As [`Architecture::read`], and if a weight is not finite.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let architecture = Architecture::read(path)?;
        Self::read(architecture, path).with_context(|| format!("cannot use {}", path.display()))
    }

    fn read(architecture: Architecture, path: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(path)?;
        let vb = VarBuilder::from_slice_safetensors(&bytes, DType::F32, &Device::Cpu)?;
        let fc = |name| {
            let tensor = vb.get_unchecked(name)?;
            check_finite(name, &tensor).map(|()| tensor)
        };
        let blocks = architecture.blocks.iter();
        Ok(Self {
            stem: folded_conv(&architecture.stem, &vb)?,
            blocks: blocks
                .map(|spec| Block::load(spec, &vb))
                .collect::<Result<_>>()?,
            fc: Linear::new(fc("fc.weight")?, Some(fc("fc.bias")?)),
            architecture,
        })
    }

    /// The logits, `[n, classes]`, of normalized photos, `[n, 3, h, w]`.
    ///
    /// # Errors
    /// If `x` has another shape or is not f32.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = max_pool(&self.stem.forward(x)?.relu()?)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.fc.forward(&x.flatten_from(2)?.mean(2)?)
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        let blocks = self.blocks.iter();
        let layers = blocks
            .flat_map(|block| block.branch.iter().chain(&block.downsample))
            .chain([&self.stem])
            .map(|conv| (conv.weight(), conv.bias()))
            .chain([(self.fc.weight(), self.fc.bias())]);
        let values =
            layers.map(|(weight, bias)| weight.elem_count() + bias.map_or(0, Tensor::elem_count));
        values.sum::<usize>() * size_of::<f32>()
    }
}

impl Block {
    fn load(spec: &BlockSpec, vb: &VarBuilder) -> Result<Self> {
        let conv = |spec| folded_conv(spec, vb);
        Ok(Self {
            branch: spec.branch.iter().map(conv).collect::<Result<_>>()?,
            downsample: spec.downsample.as_ref().map(conv).transpose()?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut y = self.branch[0].forward(x)?;
        for conv in &self.branch[1..] {
            y = conv.forward(&y.relu()?)?;
        }
        match &self.downsample {
            Some(conv) => y + conv.forward(x)?,
            None => y + x,
        }?
        .relu()
    }
}

fn folded_conv(spec: &ConvSpec, vb: &VarBuilder) -> Result<Conv2d> {
    let config = Conv2dConfig {
        stride: spec.stride,
        padding: spec.kernel / 2,
        ..Default::default()
    };
    let (inputs, outputs) = (spec.inputs, spec.outputs);
    let conv = candle_nn::conv2d_no_bias(inputs, outputs, spec.kernel, config, vb.pp(&spec.name))?;
    let norm = candle_nn::batch_norm(outputs, NORM_EPSILON, vb.pp(&spec.norm))?;
    let folded = conv.absorb_bn(&norm)?;
    // candle's ReLU turns NaN into zero, so damaged weights would give answers that look sound.
    for tensor in [folded.weight()].into_iter().chain(folded.bias()) {
        check_finite(&format!("{} or {}", spec.name, spec.norm), tensor)?;
    }
    // The running statistics are variables, so the folded layer would record a graph on each call.
    let bias = folded.bias().map(Tensor::detach);
    Ok(Conv2d::new(folded.weight().detach(), bias, config))
}

/// The pooling after the stem. candle's has no padding, but after a ReLU zeros do as well.
pub(super) fn max_pool(x: &Tensor) -> Result<Tensor> {
    x.pad_with_zeros(2, 1, 1)?
        .pad_with_zeros(3, 1, 1)?
        .max_pool2d_with_stride(3, 2)
}
