//! From a network to a model that the programs can run, quantize and save.

use candle_core::{Result, Tensor};
use quantlane::{ModelFile, Recipe};
use quantlane_candle::Quantizer;
use quantlane_candle::nn::VarBuilder;
use quantlane_example_pipelines::model::{Model, progress_bar};

/// A model's layers and its forward pass.
pub trait Network: Sized + 'static {
    /// Its sizes.
    type Config;
    /// What a program gives it.
    type Input;

    /// Makes the layers from the weights in `vb`.
    fn new(config: &Self::Config, vb: &VarBuilder) -> Result<Self>;

    /// The forward pass.
    fn run(&mut self, input: &Self::Input) -> Result<Tensor>;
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
        let mut quantizer = Quantizer::new().on_progress(progress_bar());
        let network = quantizer.load_file(file.into(), |vb| N::new(config, &vb))?;
        Ok(Self { network, quantizer })
    }
}

impl<N: Network> Model<N::Input> for Loaded<N> {
    fn run(&mut self, input: &N::Input) -> anyhow::Result<Vec<f32>> {
        Ok(self.network.run(input)?.flatten_all()?.to_vec1()?)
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
        Ok(self.quantizer.to_file()?.into())
    }

    fn size_in_bytes(&self) -> usize {
        self.quantizer.size_in_bytes()
    }
}
