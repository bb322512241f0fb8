//! ResNet in u8, from the first convolution to the pooling.

use burn::tensor::activation::relu;
use burn::tensor::{Int, Tensor};
use burn_nn::conv::Conv2d;
use quantlane_burn::{
    Activation, Calibrator, LayerOptions, Pool2dOptions, QConv2d, QLinear, QParams, Quantized,
    Result, global_avg_pool2d, max_pool2d, quantized_add,
};
use quantlane_example_pipelines::classify::Pixels;

use super::float::{ResNet, max_pool};

const POOL: Pool2dOptions = Pool2dOptions::new([3, 3])
    .with_stride([2, 2])
    .with_padding([1; 4]);

/// The int8 model.
#[derive(Clone, Debug)]
pub struct QResNet {
    stem: QConv2d,
    blocks: Vec<QBlock>,
    fc: QLinear,
}

#[derive(Clone, Debug)]
struct QBlock {
    branch: Vec<QConv2d>,
    downsample: Option<QConv2d>,
    sum: QParams,
}

impl QResNet {
    /// Quantizes `model`, with scales that suit the `calibration` photos.
    ///
    /// # Errors
    /// If there is no photo, one is an error, or a weight is not finite.
    pub fn quantize(
        model: &ResNet,
        calibration: impl Iterator<Item = anyhow::Result<Pixels>>,
    ) -> anyhow::Result<Self> {
        let mut input = Calibrator::min_max();
        let mut stem = Probe::new(&model.stem, Activation::Relu)?;
        let mut blocks = Vec::new();
        for block in &model.blocks {
            let mut branch = Vec::new();
            for (i, conv) in (1..).zip(&block.branch) {
                let last = i == block.branch.len();
                branch.push(Probe::new(
                    conv,
                    if last {
                        Activation::None
                    } else {
                        Activation::Relu
                    },
                )?);
            }
            let downsample = block
                .downsample
                .as_ref()
                .map(|conv| Probe::new(conv, Activation::None));
            blocks.push((branch, downsample.transpose()?, Calibrator::min_max()));
        }
        for pixels in calibration {
            let x = super::input(pixels?);
            input.observe(x.clone())?;
            let mut x = max_pool(stem.forward(x)?);
            for (branch, downsample, sum) in &mut blocks {
                let y = branch
                    .iter_mut()
                    .try_fold(x.clone(), |y, conv| conv.forward(y))?;
                let shortcut = downsample
                    .as_mut()
                    .map_or(Ok(x.clone()), |conv| conv.forward(x))?;
                x = relu(y + shortcut);
                sum.observe(x.clone())?;
            }
        }
        let stem = stem.finish()?;
        let options = stem.options().with_input(input.params()?);
        let blocks = blocks.into_iter().map(|(branch, downsample, sum)| {
            Ok(QBlock {
                branch: branch
                    .into_iter()
                    .map(Probe::finish)
                    .collect::<Result<_>>()?,
                downsample: downsample.map(Probe::finish).transpose()?,
                sum: sum.params()?,
            })
        });
        Ok(Self {
            stem: stem.with_options(options)?,
            blocks: blocks.collect::<Result<_>>()?,
            fc: QLinear::from_float(&model.fc)?,
        })
    }

    /// The logits, `[n, classes]`, of normalized photos, `[n, 3, h, w]`.
    ///
    /// # Errors
    /// If `x` has another shape or is not f32.
    pub fn forward(&self, x: Tensor<4>) -> Result<Tensor<2>> {
        let mut x = max_pool2d(self.stem.forward_quantized(x)?, POOL)?;
        for block in &self.blocks {
            x = block.forward(x)?;
        }
        self.fc.forward(global_avg_pool2d(x)?.flatten::<2>(1, 3))
    }
}

impl QBlock {
    fn forward(&self, x: Quantized<Tensor<4, Int>>) -> Result<Quantized<Tensor<4, Int>>> {
        let mut y = x.clone();
        for conv in &self.branch {
            y = conv.forward_quantized(y)?;
        }
        let shortcut = match &self.downsample {
            Some(conv) => conv.forward_quantized(x)?,
            None => x,
        };
        quantized_add(y, shortcut, self.sum, Activation::Relu)
    }
}

struct Probe(QConv2d, Calibrator);

impl Probe {
    fn new(conv: &Conv2d, activation: Activation) -> Result<Self> {
        let options = LayerOptions::new().with_activation(activation);
        Ok(Self(
            QConv2d::from_float(conv)?.with_options(options)?,
            Calibrator::min_max(),
        ))
    }

    fn forward(&mut self, x: Tensor<4>) -> Result<Tensor<4>> {
        let y = self.0.forward(x)?;
        self.1.observe(y.clone())?;
        Ok(y)
    }

    fn finish(self) -> Result<QConv2d> {
        let options = self.0.options().with_output(self.1.params()?);
        self.0.with_options(options)
    }
}
