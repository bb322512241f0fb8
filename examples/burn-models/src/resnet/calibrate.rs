//! From the f32 ResNet to the int8 one.
//!
//! The calibration photos run through the int8 convolutions, which quantize their input on the fly
//! until they are given scales. That is faster than f32, and leaves no sum to the framework, so the
//! scales come out the same everywhere.

use anyhow::Result;
use burn::tensor::Tensor;
use burn::tensor::activation::relu;
use burn_nn::conv::Conv2d;
use quantlane_burn::{Activation, Calibrator, LayerOptions, QConv2d, QLinear, QParams};
use quantlane_example_pipelines::classify::{BlockSpec, ConvSpec, Pixels, headroom, round_filters};

use super::float::{Block, ResNet, max_pool};
use super::quantized::{QBlock, QResNet};
use super::values;

impl QResNet {
    /// Quantizes `model`, with scales that suit the `calibration` photos.
    ///
    /// # Errors
    /// If there is no photo, one is an error, or a weight is not finite.
    pub fn quantize(
        model: &ResNet,
        calibration: impl Iterator<Item = Result<Pixels>>,
    ) -> Result<Self> {
        let architecture = model.architecture.clone();
        let mut input = Calibrator::min_max();
        let mut stem = Probe::new(&architecture.stem, &model.stem, Activation::Relu)?;
        let mut blocks = (architecture.blocks.iter().zip(&model.blocks))
            .map(|(spec, block)| BlockProbe::new(spec, block))
            .collect::<Result<Vec<_>>>()?;

        for pixels in calibration {
            let x = super::input(pixels?);
            input.observe(x.clone())?;
            let mut x = max_pool(stem.observe(x)?);
            for block in &mut blocks {
                x = block.observe(x)?;
            }
        }

        let stem = stem.finish(1.0)?;
        let options = stem.options().with_input(input.params()?);
        Ok(Self {
            architecture,
            stem: stem.with_options(options)?,
            blocks: blocks
                .into_iter()
                .map(BlockProbe::finish)
                .collect::<Result<_>>()?,
            fc: QLinear::from_float(&model.fc)?,
        })
    }
}

/// A residual block whose scales are still being found.
struct BlockProbe {
    /// The branch, but for its `last` convolution.
    hidden: Vec<Probe>,
    last: Probe,
    downsample: Option<Probe>,
    sum: Calibrator,
    headroom: f32,
}

impl BlockProbe {
    fn new(spec: &BlockSpec, block: &Block) -> Result<Self> {
        let last = block.branch.len() - 1;
        let branch = |i, activation| Probe::new(&spec.branch[i], &block.branch[i], activation);
        let downsample = spec.downsample.as_ref().zip(block.downsample.as_ref());
        Ok(Self {
            hidden: (0..last)
                .map(|i| branch(i, Activation::Relu))
                .collect::<Result<_>>()?,
            last: branch(last, Activation::None)?,
            downsample: downsample
                .map(|(spec, conv)| Probe::new(spec, conv, Activation::None))
                .transpose()?,
            sum: Calibrator::min_max(),
            headroom: headroom(spec),
        })
    }

    fn observe(&mut self, x: Tensor<4>) -> Result<Tensor<4>> {
        let mut y = x.clone();
        for probe in &mut self.hidden {
            y = probe.observe(y)?;
        }
        let y = self.last.conv.forward(y)?;
        let shortcut = match &mut self.downsample {
            Some(probe) => {
                let shortcut = probe.conv.forward(x)?;
                probe.observe_term(shortcut.clone(), y.clone())?;
                shortcut
            }
            None => x,
        };
        self.last.observe_term(y.clone(), shortcut.clone())?;
        let sum = relu(y + shortcut);
        self.sum.observe(sum.clone())?;
        Ok(sum)
    }

    fn finish(self) -> Result<QBlock> {
        let finish = |probe: Probe| probe.finish(self.headroom);
        let branch = self.hidden.into_iter().chain([self.last]);
        Ok(QBlock {
            branch: branch.map(finish).collect::<Result<_>>()?,
            downsample: self.downsample.map(finish).transpose()?,
            sum: widened(&self.sum, self.headroom)?,
        })
    }
}

/// A convolution, and the range of what it has given.
struct Probe {
    conv: QConv2d,
    output: Calibrator,
}

impl Probe {
    fn new(spec: &ConvSpec, conv: &Conv2d, activation: Activation) -> Result<Self> {
        let bias = conv.bias.as_ref().map(|bias| values(bias.val()));
        let weights = round_filters(spec, &values(conv.weight.val()), bias.as_deref())?;
        let conv = QConv2d::from_weights(&weights, spec.options())?;
        Ok(Self {
            conv: conv.with_options(LayerOptions::new().with_activation(activation))?,
            output: Calibrator::min_max(),
        })
    }

    fn observe(&mut self, x: Tensor<4>) -> Result<Tensor<4>> {
        let y = self.conv.forward(x)?;
        self.output.observe(y.clone())?;
        Ok(y)
    }

    /// Observes the output `y` as a term of `relu(y + other)`. Once it is low enough to cancel
    /// `other` the result is zero, so no codes are spent on telling how much lower it is.
    fn observe_term(&mut self, y: Tensor<4>, other: Tensor<4>) -> Result<()> {
        Ok(self.output.observe(y.max_pair(-relu(other)))?)
    }

    fn finish(self, headroom: f32) -> Result<QConv2d> {
        let options = self
            .conv
            .options()
            .with_output(widened(&self.output, headroom)?);
        Ok(self.conv.with_options(options)?)
    }
}

fn widened(calibrator: &Calibrator, headroom: f32) -> Result<QParams> {
    let seen = calibrator.params()?;
    Ok(QParams::u8(seen.scale() * headroom, seen.zero_point())?)
}
