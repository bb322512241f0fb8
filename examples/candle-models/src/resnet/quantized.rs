//! ResNet in u8, from the first convolution to the pooling.

use anyhow::Context;
use candle_core::{DType, Device, Result, Tensor};
use quantlane_candle::{
    Activation, ModelFile, Pool2dOptions, QConv2d, QLinear, QParams, Quantized, global_avg_pool2d,
    max_pool2d, quantized_add,
};
use quantlane_example_pipelines::classify::{Architecture, BlockSpec, ConvSpec};

const POOL: Pool2dOptions = Pool2dOptions::new([3, 3])
    .with_stride([2, 2])
    .with_padding([1; 4]);

/// The int8 model. It gives the same bits on every CPU, in candle and in Burn.
#[derive(Clone, Debug)]
pub struct QResNet {
    pub(super) architecture: Architecture,
    pub(super) stem: QConv2d,
    pub(super) blocks: Vec<QBlock>,
    pub(super) fc: QLinear,
}

#[derive(Clone, Debug)]
pub(super) struct QBlock {
    pub(super) branch: Vec<QConv2d>,
    pub(super) downsample: Option<QConv2d>,
    pub(super) sum: QParams,
}

impl QResNet {
    /// The logits, `[n, classes]`, of normalized photos, `[n, 3, h, w]`.
    ///
    /// # Errors
    /// If `x` has another shape or is not f32.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = max_pool2d(&self.stem.forward_quantized(x)?, POOL)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.fc.forward(&global_avg_pool2d(&x)?.flatten_from(1)?)
    }

    /// The memory that the packed weights take.
    pub fn size_in_bytes(&self) -> usize {
        let convs = self
            .blocks
            .iter()
            .flat_map(QBlock::convs)
            .chain([&self.stem]);
        convs.map(QConv2d::size_in_bytes).sum::<usize>() + self.fc.size_in_bytes()
    }

    /// The model as a file, to which more can be added before it is saved.
    ///
    /// # Errors
    /// If two layers have the same name.
    pub fn to_file(&self) -> anyhow::Result<ModelFile> {
        let mut file = ModelFile::new();
        file.insert_text("architecture", &self.architecture.to_json()?)?;
        file.insert_conv2d(&self.architecture.stem.name, &self.stem)?;
        for (spec, block) in self.architecture.blocks.iter().zip(&self.blocks) {
            for (spec, conv) in spec
                .branch
                .iter()
                .chain(&spec.downsample)
                .zip(block.convs())
            {
                file.insert_conv2d(&spec.name, conv)?;
            }
            file.insert_params(&spec.name, block.sum)?;
        }
        file.insert_linear("fc", &self.fc)?;
        Ok(file)
    }

    /// The model that [`to_file`](Self::to_file) stored, in either framework.
    ///
    /// # Errors
    /// If `file` holds something else, or a layer that does not fit the one before it.
    pub fn from_file(file: &ModelFile) -> anyhow::Result<Self> {
        let architecture = Architecture::from_json(file.text("architecture")?)?;
        let blocks = architecture
            .blocks
            .iter()
            .map(|spec| QBlock::from_file(spec, file));
        let model = Self {
            stem: file.conv2d(&architecture.stem.name)?,
            blocks: blocks.collect::<Result<_>>()?,
            fc: file.linear("fc")?,
            architecture,
        };
        model.check()?;
        Ok(model)
    }

    /// Runs one pixel through the layers, and names the first that fails.
    fn check(&self) -> anyhow::Result<()> {
        let about = |name: &str| format!("the layer {name}");
        let pixel = Tensor::zeros((1, 3, 1, 1), DType::F32, &Device::Cpu)?;
        let stem = self.stem.forward_quantized(&pixel);
        let mut x = stem.with_context(|| about(&self.architecture.stem.name))?;
        for (spec, block) in self.architecture.blocks.iter().zip(&self.blocks) {
            x = block.forward(&x).with_context(|| about(&spec.name))?;
        }
        let features = global_avg_pool2d(&x)?.flatten_from(1)?;
        self.fc.forward(&features).with_context(|| about("fc"))?;
        Ok(())
    }
}

impl QBlock {
    fn forward(&self, x: &Quantized<Tensor>) -> Result<Quantized<Tensor>> {
        let shortcut = match &self.downsample {
            Some(conv) => conv.forward_quantized(x)?,
            None => x.clone(),
        };
        let Some((last, branch)) = self.branch.split_last() else {
            return quantized_add(x, &shortcut, self.sum, Activation::Relu);
        };
        let mut y = x.clone();
        for conv in branch {
            y = conv.forward_quantized(&y)?;
        }
        last.forward_quantized_add(&y, &shortcut, self.sum, Activation::Relu)
    }

    fn convs(&self) -> impl Iterator<Item = &QConv2d> {
        self.branch.iter().chain(&self.downsample)
    }

    fn from_file(spec: &BlockSpec, file: &ModelFile) -> Result<Self> {
        let conv = |spec: &ConvSpec| file.conv2d(&spec.name);
        Ok(Self {
            branch: spec.branch.iter().map(conv).collect::<Result<_>>()?,
            downsample: spec.downsample.as_ref().map(conv).transpose()?,
            sum: file.params(&spec.name)?,
        })
    }
}
