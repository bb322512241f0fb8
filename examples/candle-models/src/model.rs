//! Any network, with the quantizer that knows its layers.

use candle_core::{Result, Tensor};
use quantlane::ModelFile;
use quantlane_candle::Quantizer;
use quantlane_candle::nn::VarBuilder;
use quantlane_example_pipelines::model::{Model, progress_bar};

/// Makes the network by `construct` from `file`. `forward` runs it.
pub(crate) fn open<N: 'static, I: 'static>(
    file: ModelFile,
    construct: impl FnOnce(VarBuilder) -> Result<N>,
    forward: fn(&mut N, &I) -> Result<Tensor>,
) -> anyhow::Result<Box<dyn Model<I>>> {
    let mut quantizer = Quantizer::new().on_progress(progress_bar());
    let network = quantizer.load_file(file.into(), construct)?;
    Ok(Box::new(Managed {
        network,
        forward,
        quantizer,
    }))
}

struct Managed<N, I> {
    network: N,
    forward: fn(&mut N, &I) -> Result<Tensor>,
    quantizer: Quantizer,
}

impl<N, I> Model<I> for Managed<N, I> {
    fn run(&mut self, input: &I) -> anyhow::Result<Vec<f32>> {
        Ok((self.forward)(&mut self.network, input)?
            .flatten_all()?
            .to_vec1()?)
    }

    fn quantize(&mut self, samples: &mut dyn Iterator<Item = I>) -> anyhow::Result<()> {
        let mut samples = samples.peekable();
        if samples.peek().is_some() {
            self.quantizer
                .calibrate(samples, |sample| (self.forward)(&mut self.network, &sample))?;
        }
        Ok(self.quantizer.quantize()?)
    }

    fn to_file(&self) -> anyhow::Result<ModelFile> {
        Ok(self.quantizer.to_file()?.into())
    }

    fn size_in_bytes(&self) -> usize {
        self.quantizer.size_in_bytes()
    }
}
