//! An [`Embedder`] whose precision is part of its type.

use std::path::Path;
use std::sync::Arc;

use candle_core::{Device, Error, Result, Tensor};
use quantlane_candle::{ModelFile, Outliers, Quantizer, Recipe};
use quantlane_example_pipelines::embed::{Batch, Config, Encoder};

use super::Embedder;

/// The f32 model.
#[derive(Clone, Debug)]
pub struct Bert {
    model: Arc<Embedder>,
}

impl Bert {
    /// As [`Embedder::load`].
    pub fn load(config: &Config, weights: impl AsRef<Path>) -> Result<Self> {
        let model = Embedder::load(config, weights.as_ref());
        let model = model
            .map_err(|error| Error::msg(format!("{error:#}")))?
            .into();
        Ok(Self { model })
    }

    /// [`Encoder::embed`], as `[sentences, hidden]`.
    pub fn forward(&self, batch: &Batch) -> Result<Tensor> {
        pooled(&self.model, batch)
    }
}

/// The int8 model.
#[derive(Clone, Debug)]
pub struct QBert {
    model: Arc<Embedder>,
}

impl QBert {
    /// [`Embedder::quantize`] on a copy of `model`, with [`Outliers::Ignore`].
    pub fn from_float(model: &Bert) -> Result<Self> {
        let copy = model.model.try_clone()?;
        let model = copy
            .quantize(Recipe::new().with_outliers(Outliers::Ignore))?
            .into();
        Ok(Self { model })
    }

    /// [`Encoder::embed`], as `[sentences, hidden]`.
    pub fn forward(&self, batch: &Batch) -> Result<Tensor> {
        pooled(&self.model, batch)
    }

    /// As [`Embedder::to_file`].
    pub fn to_file(&self) -> Result<ModelFile> {
        self.model.to_file()
    }

    /// [`Embedder::from_file`], for a file that may hold other things too.
    pub fn from_file(file: &ModelFile, config: &Config) -> Result<Self> {
        let model = Embedder::open(file.clone(), config, Quantizer::new().allow_unused())?.into();
        Ok(Self { model })
    }
}

fn pooled(model: &Embedder, batch: &Batch) -> Result<Tensor> {
    let shape = (batch.lengths.len(), model.config.hidden_size);
    Tensor::from_vec(batch.pool(&model.states(batch)?), shape, &Device::Cpu)
}

macro_rules! encoder {
    ($($wrapper:ty),+) => {$(
        impl Encoder for $wrapper {
            fn embed(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
                self.model.embed(batch)
            }

            fn token_states(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
                self.model.token_states(batch)
            }

            fn size_in_bytes(&self) -> usize {
                self.model.size_in_bytes()
            }
        }
    )+};
}

encoder!(Bert, QBert);
