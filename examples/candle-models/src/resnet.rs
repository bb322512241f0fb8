//! ResNet, written once: this code runs it in float, in calibration and in u8.

use candle_core::{Device, Module, Result, Tensor, bail};
use quantlane_candle::nn::{
    Conv2dConfig, ConvBlock, ConvBlockConfig, FeatureMap, Join, Linear, VarBuilder, conv_block,
    join, linear,
};
use quantlane_candle::{Activation, Pool2dOptions};
use quantlane_example_pipelines::classify::{Architecture, BlockSpec, ConvSpec, Pixels};

use crate::Network;

const POOL: Pool2dOptions = Pool2dOptions::new([3, 3])
    .with_stride([2, 2])
    .with_padding([1; 4]);

/// A plain ResNet of timm.
pub struct ResNet {
    stem: ConvBlock,
    blocks: Vec<Block>,
    fc: Linear,
}

impl Network for ResNet {
    type Config = Architecture;
    type Input = Pixels;

    fn new(architecture: &Architecture, vb: &VarBuilder) -> Result<Self> {
        let blocks = architecture.blocks.iter().map(|spec| Block::new(spec, vb));
        Ok(Self {
            stem: conv(&architecture.stem, Activation::Relu, vb)?,
            blocks: blocks.collect::<Result<_>>()?,
            fc: linear(architecture.features, architecture.classes, vb.pp("fc"))?,
        })
    }

    fn run(&mut self, photo: &Pixels) -> Result<Tensor> {
        self.forward(&Tensor::from_slice(
            &photo.values,
            &photo.shape,
            &Device::Cpu,
        )?)
    }
}

impl ResNet {
    /// The logits, `[n, classes]`, of normalized photos, `[n, 3, h, w]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = self.stem.forward(&x.clone().into())?.max_pool2d(POOL)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.fc.forward(&x.global_avg_pool2d()?.flatten_from(1)?)
    }
}

struct Block {
    hidden: Vec<ConvBlock>,
    last: ConvBlock,
    downsample: Option<ConvBlock>,
    join: Join,
}

impl Block {
    fn new(spec: &BlockSpec, vb: &VarBuilder) -> Result<Self> {
        let Some((last, hidden)) = spec.branch.split_last() else {
            bail!("the block {} has no convolution", spec.name);
        };
        let hidden = hidden.iter().map(|spec| conv(spec, Activation::Relu, vb));
        let plain = |spec| conv(spec, Activation::None, vb);
        Ok(Self {
            hidden: hidden.collect::<Result<_>>()?,
            last: plain(last)?,
            downsample: spec.downsample.as_ref().map(plain).transpose()?,
            join: join(Activation::Relu, vb.pp(&spec.name))?,
        })
    }

    fn forward(&self, x: &FeatureMap) -> Result<FeatureMap> {
        let shortcut = self
            .downsample
            .iter()
            .try_fold(x.clone(), |x, conv| conv.forward(&x))?;
        let y = self
            .hidden
            .iter()
            .try_fold(x.clone(), |y, conv| conv.forward(&y))?;
        self.last.forward_join(&y, &shortcut, &self.join)
    }
}

/// Its batch norm was folded into its weights and bias as the checkpoint was read.
fn conv(spec: &ConvSpec, activation: Activation, vb: &VarBuilder) -> Result<ConvBlock> {
    let window = Conv2dConfig {
        stride: spec.stride,
        padding: spec.kernel / 2,
        ..Default::default()
    };
    let config = ConvBlockConfig::new(window)
        .with_bias(true)
        .with_activation(activation);
    conv_block(
        spec.inputs,
        spec.outputs,
        spec.kernel,
        config,
        vb.pp(&spec.name),
        None,
    )
}
