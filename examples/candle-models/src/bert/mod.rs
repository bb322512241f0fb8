//! A BERT sentence encoder such as MiniLM, in f32 and in int8.

pub(crate) mod network;
mod wrappers;

use std::path::Path;

use candle_core::Result;
use quantlane_candle::{ModelFile, Quantizer, Recipe};
use quantlane_example_pipelines::embed::{Batch, Config, Encoder, read_checkpoint};

use network::Network;
pub use wrappers::{Bert, QBert};

/// A BERT in either precision. In int8 each linear layer quantizes its input row by row, so there is
/// no calibration, and a sentence's embedding has the same bits in any batch.
#[derive(Debug)]
pub struct Embedder {
    network: Network,
    config: Config,
    quantizer: Quantizer,
}

impl Embedder {
    /// Loads a safetensors checkpoint, in f32.
    ///
    /// # Errors
    /// As [`read_checkpoint`].
    pub fn load(config: &Config, weights: &Path) -> anyhow::Result<Self> {
        Ok(Self::from_file(
            read_checkpoint(config, weights)?.into(),
            config,
        )?)
    }

    /// The model that [`to_file`](Self::to_file) stored, in either framework.
    ///
    /// # Errors
    /// If a layer is missing, stray or misshapen.
    pub fn from_file(file: ModelFile, config: &Config) -> Result<Self> {
        Self::open(file, config, Quantizer::new())
    }

    fn open(file: ModelFile, config: &Config, mut quantizer: Quantizer) -> Result<Self> {
        let network = quantizer.load_file(file, |vb| Network::new(config, &vb))?;
        Ok(Self {
            network,
            config: config.clone(),
            quantizer,
        })
    }

    /// A copy that can be quantized on its own.
    ///
    /// # Errors
    /// If there is no memory for it.
    pub fn try_clone(&self) -> Result<Self> {
        Self::from_file(self.to_file()?, &self.config)
    }

    /// Turns the linear layers to int8, by `recipe`.
    ///
    /// # Errors
    /// If the model is quantized already.
    pub fn quantize(mut self, recipe: Recipe) -> Result<Self> {
        self.quantizer.configure("*", recipe)?;
        self.quantizer.quantize()?;
        Ok(self)
    }

    /// The weights, ready to save.
    ///
    /// # Errors
    /// If there is no memory for the copy.
    pub fn to_file(&self) -> Result<ModelFile> {
        self.quantizer.to_file()
    }

    fn states(&self, batch: &Batch) -> Result<Vec<f32>> {
        self.network.forward(batch)?.flatten_all()?.to_vec1()
    }
}

impl Encoder for Embedder {
    fn embed(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(batch.pool(&self.states(batch)?))
    }

    fn token_states(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(self.states(batch)?)
    }

    fn size_in_bytes(&self) -> usize {
        self.quantizer.size_in_bytes()
    }
}
