//! ResNet, written once: this code runs it in float, in calibration and in u8.

use anyhow::Context;
use burn::module::Module;
use burn::tensor::{Device, Tensor};
use quantlane_burn::nn::conv::Conv2dConfig;
use quantlane_burn::nn::{ConvBlock, FeatureMap, Join, Linear, LinearConfig, PaddingConfig2d};
use quantlane_burn::{Activation, Pool2dOptions, Result};
use quantlane_example_pipelines::classify::{Architecture, BlockSpec, ConvSpec};

const POOL: Pool2dOptions = Pool2dOptions::new([3, 3])
    .with_stride([2, 2])
    .with_padding([1; 4]);

#[derive(Module, Debug)]
pub(super) struct Network {
    stem: ConvBlock,
    blocks: Vec<Block>,
    fc: Linear,
}

impl Network {
    pub(super) fn new(architecture: &Architecture, device: &Device) -> anyhow::Result<Self> {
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

    pub(super) fn forward(&self, x: Tensor<4>) -> Result<Tensor<2>> {
        let mut x = self.stem.forward(&x.into())?.max_pool2d(POOL)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.fc.try_forward(x.global_avg_pool2d()?.flatten(1, 3))
    }

    /// The path of each layer but `fc`, and its name in timm.
    pub(super) fn names(architecture: &Architecture) -> Vec<(String, &str)> {
        let mut names = vec![("stem".to_owned(), &*architecture.stem.name)];
        for (
            i,
            BlockSpec {
                name,
                branch,
                downsample,
            },
        ) in architecture.blocks.iter().enumerate()
        {
            let hidden = (1..branch.len()).map(|j| format!("hidden.{}", j - 1));
            let fields = hidden.chain(["last".into(), "downsample".into()]);
            let convs = fields.zip(branch.iter().chain(downsample));
            names.extend(convs.map(|(field, conv)| (format!("blocks.{i}.{field}"), &*conv.name)));
            names.push((format!("blocks.{i}.join"), name));
        }
        names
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
