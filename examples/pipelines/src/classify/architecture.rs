//! Which ResNet a checkpoint holds, read from the names and shapes of its tensors.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use quantlane::ModelFile;
use serde::{Deserialize, Serialize};

use crate::hub::Weights;

/// A ResNet's layers, by their names in timm and torchvision. The last is the linear layer `fc`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Architecture {
    /// The first convolution, which a ReLU and a max pooling follow.
    pub stem: ConvSpec,
    /// The residual blocks of all stages, in order.
    pub blocks: Vec<BlockSpec>,
    /// The channels that reach the pooling.
    pub features: usize,
    /// The number of outputs.
    pub classes: usize,
}

/// A residual block: `relu(branch(x) + shortcut(x))`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BlockSpec {
    /// Such as `layer2.0`.
    pub name: String,
    /// Two convolutions, or three in a bottleneck, with a ReLU between each and the next.
    pub branch: Vec<ConvSpec>,
    /// The shortcut's convolution, where the block changes the shape.
    pub downsample: Option<ConvSpec>,
}

/// A square convolution with no bias, and the batch norm that follows it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ConvSpec {
    /// The convolution's name.
    pub name: String,
    /// The batch norm's name.
    pub norm: String,
    /// Input channels.
    pub inputs: usize,
    /// Output channels.
    pub outputs: usize,
    /// The side of a filter. It is odd, and the padding is half of it.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
}

impl Architecture {
    /// That of the ResNet in `file`, which is a checkpoint's or a saved model's.
    pub fn of(file: &ModelFile) -> Result<Self> {
        Ok(serde_json::from_str(file.text("architecture")?)?)
    }

    pub(super) fn insert_into(&self, file: &mut ModelFile) -> Result<()> {
        Ok(file.insert_text("architecture", &serde_json::to_string(self)?)?)
    }

    /// Reads the depth, widths and kind of block. No tensor may be left over: a variant with more
    /// layers would otherwise run, and give wrong answers.
    pub(super) fn infer(weights: &Weights) -> Result<Self> {
        let shapes = (weights.shapes())
            .filter(|(name, _)| !name.ends_with(".num_batches_tracked"))
            .map(|(name, shape)| (name.clone(), shape.clone()));
        Shapes(shapes.collect())
            .into_architecture()
            .context("it is not a plain ResNet in timm's layout")
    }
}

/// The tensors that no layer has claimed yet.
struct Shapes(BTreeMap<String, Vec<usize>>);

impl Shapes {
    fn into_architecture(mut self) -> Result<Architecture> {
        let stem = self.conv("conv1", "bn1", 3, 2)?;
        let (mut blocks, mut channels) = (Vec::new(), stem.outputs);
        for stage in 1..=4 {
            for index in 0.. {
                let name = format!("layer{stage}.{index}");
                if index > 0 && !self.has(&format!("{name}.conv1")) {
                    break;
                }
                let stride = if stage > 1 && index == 0 { 2 } else { 1 };
                blocks.push(self.block(name, &mut channels, stride)?);
            }
        }
        let classes = match self.take("fc.weight")?[..] {
            [classes @ (1..), inputs] if inputs == channels => classes,
            ref shape => bail!("fc.weight has shape {shape:?}, not [classes, {channels}]"),
        };
        self.vector("fc.bias", classes)?;
        if let Some(name) = self.0.keys().next() {
            bail!("no layer uses the tensor {name:?}");
        }
        Ok(Architecture {
            stem,
            blocks,
            features: channels,
            classes,
        })
    }

    fn block(&mut self, name: String, channels: &mut usize, stride: usize) -> Result<BlockSpec> {
        // A bottleneck strides in its 3x3 convolution, as in "ResNet v1.5".
        let strides: &[usize] = if self.has(&format!("{name}.conv3")) {
            &[1, stride, 1]
        } else {
            &[stride, 1]
        };
        let (mut branch, inputs) = (Vec::new(), *channels);
        for (i, &stride) in (1..).zip(strides) {
            let (conv, norm) = (format!("{name}.conv{i}"), format!("{name}.bn{i}"));
            let conv = self.conv(&conv, &norm, *channels, stride)?;
            *channels = conv.outputs;
            branch.push(conv);
        }
        let (conv, norm) = (
            format!("{name}.downsample.0"),
            format!("{name}.downsample.1"),
        );
        let downsample = (self.has(&conv) || stride > 1)
            .then(|| self.conv(&conv, &norm, inputs, stride))
            .transpose()?;
        let shortcut = downsample.as_ref().map_or(inputs, |conv| conv.outputs);
        ensure!(
            shortcut == *channels,
            "{name} adds {channels} channels to {shortcut}"
        );
        Ok(BlockSpec {
            name,
            branch,
            downsample,
        })
    }

    fn conv(&mut self, name: &str, norm: &str, inputs: usize, stride: usize) -> Result<ConvSpec> {
        let (outputs, kernel) = match self.take(&format!("{name}.weight"))?[..] {
            [outputs @ (1..), i, h, w] if i == inputs && h == w && h % 2 == 1 => (outputs, h),
            ref shape => {
                bail!("{name}.weight has shape {shape:?}, not [n, {inputs}, k, k] with k odd")
            }
        };
        for part in ["weight", "bias", "running_mean", "running_var"] {
            self.vector(&format!("{norm}.{part}"), outputs)?;
        }
        Ok(ConvSpec {
            name: name.to_owned(),
            norm: norm.to_owned(),
            inputs,
            outputs,
            kernel,
            stride,
        })
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<()> {
        let shape = self.take(name)?;
        ensure!(shape == [len], "{name} has shape {shape:?}, not [{len}]");
        Ok(())
    }

    fn has(&self, layer: &str) -> bool {
        self.0.contains_key(&format!("{layer}.weight"))
    }

    fn take(&mut self, name: &str) -> Result<Vec<usize>> {
        self.0
            .remove(name)
            .with_context(|| format!("it has no tensor {name:?}"))
    }
}
