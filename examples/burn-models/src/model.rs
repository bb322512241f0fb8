//! Any network, with the quantizer that knows its layers.

use burn::module::Module;
use burn::tensor::Tensor;
use quantlane::ModelFile;
use quantlane_burn::{Quantizer, Result};
use quantlane_example_pipelines::model::{Model, progress_bar};

/// `wanted` layers, but no more than show that `file` lacks some: Burn makes them all before it loads
/// one.
pub(crate) fn layers(wanted: usize, file: &ModelFile) -> usize {
    wanted.min(file.names().count() + 1)
}

/// Fills `network` from `file`. `forward` runs it.
pub(crate) fn open<N: Module + 'static, I: 'static>(
    file: ModelFile,
    network: N,
    quantizer: Quantizer,
    forward: fn(&N, &I) -> Result<Tensor<2>>,
) -> anyhow::Result<Box<dyn Model<I>>> {
    let mut quantizer = quantizer.on_progress(progress_bar());
    let network = quantizer.load_file(file.into(), network)?;
    Ok(Box::new(Managed {
        network,
        forward,
        quantizer,
    }))
}

struct Managed<N, I> {
    network: N,
    forward: fn(&N, &I) -> Result<Tensor<2>>,
    quantizer: Quantizer,
}

impl<N: Module, I> Model<I> for Managed<N, I> {
    fn run(&mut self, input: &I) -> anyhow::Result<Vec<f32>> {
        Ok((self.forward)(&self.network, input)?
            .into_data()
            .try_into_vec()?)
    }

    fn quantize(&mut self, samples: &mut dyn Iterator<Item = I>) -> anyhow::Result<()> {
        let mut samples = samples.peekable();
        if samples.peek().is_some() {
            self.quantizer
                .calibrate(samples, |sample| (self.forward)(&self.network, &sample))?;
        }
        Ok(self.quantizer.quantize()?)
    }

    fn to_file(&self) -> anyhow::Result<ModelFile> {
        Ok(self.quantizer.to_file(&self.network)?.into())
    }

    fn size_in_bytes(&self) -> usize {
        self.quantizer.size_in_bytes()
    }
}
