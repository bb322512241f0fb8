//! A BERT sentence encoder such as MiniLM, in f32 and in int8.

pub(crate) mod network;
mod wrappers;

use std::path::Path;

use burn::module::Module;
use burn::tensor::Device;
use quantlane_burn::{ModelFile, Quantizer, Recipe, Result};
use quantlane_example_pipelines::embed::{Batch, Config, Encoder, read_checkpoint};

use network::Network;
pub use wrappers::{Bert, QBert};

/// A BERT in either precision. In int8 each linear layer quantizes its input row by row, so there is
/// no calibration, and a sentence's embedding has the same bits in any batch.
#[derive(Module, Debug)]
pub struct Embedder {
    network: Network,
}

impl Embedder {
    /// Loads a safetensors checkpoint, in f32.
    ///
    /// # Errors
    /// As [`read_checkpoint`].
    pub fn load(config: &Config, weights: &Path, device: &Device) -> anyhow::Result<Self> {
        let file = read_checkpoint(config, weights)?.into();
        Ok(Self::open(file, config, Quantizer::new(), device)?)
    }

    /// The model that [`to_file`](Self::to_file) stored, in either framework.
    ///
    /// # Errors
    /// If a layer is missing, stray or misshapen.
    pub fn from_file(file: ModelFile, config: &Config) -> Result<Self> {
        Self::open(file, config, Quantizer::new(), &Device::flex())
    }

    fn open(
        file: ModelFile,
        config: &Config,
        mut quantizer: Quantizer,
        device: &Device,
    ) -> Result<Self> {
        // Burn makes every layer before it loads one. Past the file's size, one is sure to be missing.
        let num_hidden_layers = config.num_hidden_layers.min(file.names().count() + 1);
        let network = Network::new(
            &Config {
                num_hidden_layers,
                ..config.clone()
            },
            device,
        )?;
        quantizer
            .load_file(file, network)
            .map(|network| Self { network })
    }

    /// Turns the linear layers to int8, by `recipe`.
    ///
    /// # Errors
    /// If the model is quantized already.
    pub fn quantize(self, recipe: Recipe) -> Result<Self> {
        let mut quantizer = self.quantizer();
        quantizer.configure("*", recipe)?;
        quantizer.quantize()?;
        Ok(self)
    }

    /// The weights, ready to save.
    ///
    /// # Errors
    /// If there is no memory for the copy.
    pub fn to_file(&self) -> Result<ModelFile> {
        Quantizer::new().to_file(&self.network)
    }

    fn quantizer(&self) -> Quantizer {
        let mut quantizer = Quantizer::new();
        quantizer.attach(&self.network).expect("it has a norm");
        quantizer
    }
}

impl Encoder for Embedder {
    fn embed(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(batch.pool(&self.token_states(batch)?))
    }

    fn token_states(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(self.network.forward(batch)?.into_data().try_into_vec()?)
    }

    fn size_in_bytes(&self) -> usize {
        self.quantizer().size_in_bytes()
    }
}
