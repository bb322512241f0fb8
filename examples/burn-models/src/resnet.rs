//! ResNet, written once: this code runs it in float, in calibration and in u8.

use std::collections::HashMap;

use anyhow::Context;
use burn::module::Module;
use burn::tensor::{Device, Tensor};
use quantlane_burn::nn::conv::Conv2dConfig;
use quantlane_burn::nn::{ConvBlock, FeatureMap, Join, Linear, LinearConfig, PaddingConfig2d};
use quantlane_burn::{Activation, Pool2dOptions, Quantizer, Result};
use quantlane_example_pipelines::classify::{Architecture, BlockSpec, ConvSpec, Pixels};

use crate::Network;
use crate::model::input;

const POOL: Pool2dOptions = Pool2dOptions::new([3, 3])
    .with_stride([2, 2])
    .with_padding([1; 4]);

/// A plain ResNet of timm.
#[derive(Module, Debug)]
pub struct ResNet {
    stem: ConvBlock,
    blocks: Vec<Block>,
    fc: Linear,
}

impl Network for ResNet {
    type Config = Architecture;
    type Input = Pixels;

    fn new(architecture: &Architecture, _: usize, device: &Device) -> anyhow::Result<Self> {
        let blocks = architecture
            .blocks
            .iter()
            .map(|spec| Block::new(spec, device));
        Ok(Self {
            stem: conv(&architecture.stem, Activation::Relu, device)?,
            blocks: blocks.collect::<anyhow::Result<_>>()?,
            fc: LinearConfig::new(architecture.features, architecture.classes).init(device),
        })
    }

    /// A file has timm's names.
    fn quantizer(architecture: &Architecture) -> Quantizer {
        let mut names = HashMap::from([("stem".to_owned(), architecture.stem.name.clone())]);
        for (i, block) in architecture.blocks.iter().enumerate() {
            let hidden = (1..block.branch.len()).map(|j| format!("hidden.{}", j - 1));
            let fields = hidden.chain(["last".into(), "downsample".into()]);
            for (field, conv) in fields.zip(block.branch.iter().chain(&block.downsample)) {
                names.insert(format!("blocks.{i}.{field}"), conv.name.clone());
            }
            names.insert(format!("blocks.{i}.join"), block.name.clone());
        }
        Quantizer::new().with_names(move |path| names.get(path).map_or(path, String::as_str).into())
    }

    fn run(&self, photo: &Pixels) -> Result<Tensor<2>> {
        self.forward(input(photo))
    }
}

impl ResNet {
    /// The logits, `[n, classes]`, of normalized photos, `[n, 3, h, w]`.
    pub fn forward(&self, x: Tensor<4>) -> Result<Tensor<2>> {
        let mut x = self.stem.forward(&x.into())?.max_pool2d(POOL)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.fc.try_forward(x.global_avg_pool2d()?.flatten(1, 3))
    }
}

#[derive(Module, Debug)]
struct Block {
    hidden: Vec<ConvBlock>,
    last: ConvBlock,
    downsample: Option<ConvBlock>,
    join: Join,
}

impl Block {
    fn new(spec: &BlockSpec, device: &Device) -> anyhow::Result<Self> {
        let empty = || format!("the block {} has no convolution", spec.name);
        let (last, hidden) = spec.branch.split_last().with_context(empty)?;
        let hidden = hidden
            .iter()
            .map(|spec| conv(spec, Activation::Relu, device));
        let plain = |spec| conv(spec, Activation::None, device);
        Ok(Self {
            hidden: hidden.collect::<Result<_>>()?,
            last: plain(last)?,
            downsample: spec.downsample.as_ref().map(plain).transpose()?,
            join: Join::new(Activation::Relu)?,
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
fn conv(spec: &ConvSpec, activation: Activation, device: &Device) -> Result<ConvBlock> {
    let pad = spec.kernel / 2;
    let config = Conv2dConfig::new([spec.inputs, spec.outputs], [spec.kernel; 2])
        .with_stride([spec.stride; 2])
        .with_padding(PaddingConfig2d::Explicit(pad, pad, pad, pad));
    ConvBlock::new(config.init(device), None, activation)
}
