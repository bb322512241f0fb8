//! An [`Embedder`] whose precision is part of its type.

use std::path::Path;

use burn::module::Module;
use burn::tensor::{Device, Tensor, TensorData};
use quantlane_burn::{ModelFile, Outliers, Quantizer, Recipe, Result};
use quantlane_example_pipelines::embed::{Batch, Config, Encoder};

use super::Embedder;

/// The f32 model.
#[derive(Module, Debug)]
pub struct Bert {
    model: Embedder,
}

impl Bert {
    /// As [`Embedder::load`].
    pub fn load(
        config: &Config,
        weights: impl AsRef<Path>,
        device: &Device,
    ) -> anyhow::Result<Self> {
        Embedder::load(config, weights.as_ref(), device).map(|model| Self { model })
    }

    /// [`Encoder::embed`] as `[sentences, hidden]`, on Burn's operations, so that it has a gradient.
    ///
    /// # Panics
    /// If the batch was packed for a larger model.
    pub fn forward(&self, batch: &Batch) -> Tensor<2> {
        let x = self
            .model
            .network
            .forward(batch)
            .unwrap_or_else(|error| panic!("{error}"));
        let means = batch
            .spans()
            .map(|(start, len)| x.clone().narrow(0, start, len).mean_dim(0));
        let means = Tensor::cat(means.collect(), 0);
        means.clone() / means.square().sum_dim(1).sqrt().clamp_min(1e-12)
    }
}

/// The int8 model.
#[derive(Clone, Debug)]
pub struct QBert {
    model: Embedder,
}

impl QBert {
    /// [`Embedder::quantize`] on a copy of `model`, with [`Outliers::Ignore`].
    pub fn from_float(model: &Bert) -> Result<Self> {
        let recipe = Recipe::new().with_outliers(Outliers::Ignore);
        model
            .model
            .valid()
            .quantize(recipe)
            .map(|model| Self { model })
    }

    /// [`Encoder::embed`], as `[sentences, hidden]`.
    ///
    /// # Panics
    /// If the batch was packed for a larger model.
    pub fn forward(&self, batch: &Batch) -> Result<Tensor<2>> {
        let x = self.model.network.forward(batch)?;
        let (shape, device) = ([batch.lengths.len(), x.dims()[1]], x.device());
        let pooled = batch.pool(&Vec::from_iter(x.into_data().iter()));
        Ok(Tensor::from_data(TensorData::new(pooled, shape), &device))
    }

    /// As [`Embedder::to_file`].
    pub fn to_file(&self) -> Result<ModelFile> {
        self.model.to_file()
    }

    /// [`Embedder::from_file`], for a file that may hold other things too.
    pub fn from_file(file: &ModelFile, config: &Config) -> Result<Self> {
        let quantizer = Quantizer::new().allow_unused();
        Embedder::open(file.clone(), config, quantizer, &Device::flex()).map(|model| Self { model })
    }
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
