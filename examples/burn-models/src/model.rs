//! From a network to a model that the programs can run, quantize and save.

use burn::module::Module;
use burn::tensor::{Device, Tensor, TensorData};
use quantlane::{ModelFile, Recipe};
use quantlane_burn::{Quantizer, Result};
use quantlane_example_pipelines::classify::Pixels;
use quantlane_example_pipelines::model::{Model, progress_bar};

/// A model's layers and its forward pass.
pub trait Network: Module + 'static {
    /// Its sizes.
    type Config;
    /// What a program gives it.
    type Input;

    /// Makes the layers, whose weights are loaded later. A stack of them stops at `max_layers`.
    fn new(config: &Self::Config, max_layers: usize, device: &Device) -> anyhow::Result<Self>;

    /// A quantizer that gives the layers the names that they have in a file.
    fn quantizer(_: &Self::Config) -> Quantizer {
        Quantizer::new()
    }

    /// The forward pass.
    fn run(&self, input: &Self::Input) -> Result<Tensor<2>>;
}

/// [`Loaded::new`], as the programs take it.
pub fn open<N: Network>(
    file: ModelFile,
    config: &N::Config,
) -> anyhow::Result<Box<dyn Model<N::Input>>> {
    Ok(Box::new(Loaded::<N>::new(file, config)?))
}

/// A network, with the quantizer that knows its layers.
pub struct Loaded<N> {
    /// In float, until [`Model::quantize`] is called.
    pub network: N,
    quantizer: Quantizer,
}

impl<N: Network> Loaded<N> {
    /// The model in `file`, which is a float checkpoint's or a saved one's.
    pub fn new(file: ModelFile, config: &N::Config) -> anyhow::Result<Self> {
        // Burn makes every layer before it loads one. Past the file's size, one is sure to be missing.
        let network = N::new(config, file.names().count() + 1, &Device::flex())?;
        let mut quantizer = N::quantizer(config).on_progress(progress_bar());
        let network = quantizer.load_file(file.into(), network)?;
        Ok(Self { network, quantizer })
    }
}

impl<N: Network> Model<N::Input> for Loaded<N> {
    fn run(&mut self, input: &N::Input) -> anyhow::Result<Vec<f32>> {
        Ok(self.network.run(input)?.into_data().try_into_vec()?)
    }

    fn configure(&mut self, pattern: &str, recipe: Recipe) -> anyhow::Result<()> {
        self.quantizer.configure(pattern, recipe)?;
        Ok(())
    }

    fn quantize(&mut self, samples: &mut dyn Iterator<Item = N::Input>) -> anyhow::Result<()> {
        let mut samples = samples.peekable();
        if samples.peek().is_some() {
            self.quantizer
                .calibrate(samples, |sample| self.network.run(&sample))?;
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

/// Preprocessed photos as a tensor.
pub fn input(photos: &Pixels) -> Tensor<4> {
    let data = TensorData::new(photos.values.clone(), photos.shape);
    Tensor::from_data(data, &Device::flex())
}
