//! A cross-encoder: BERT, and a head that scores each pair of texts.

use candle_core::{Device, Module, Result, Tensor};
use quantlane::ModelFile;
use quantlane_candle::Activation;
use quantlane_candle::nn::{Linear, VarBuilder, linear, linear_with_activation};
use quantlane_example_pipelines::embed::{Batch, Config};
use quantlane_example_pipelines::model::Model;

use crate::bert::network::Network;

/// The model in `file`, which is a float checkpoint's or a saved one's.
///
/// # Errors
/// If a layer is missing, stray or misshapen.
pub fn open(file: ModelFile, config: &Config) -> anyhow::Result<Box<dyn Model<Batch>>> {
    crate::model::open(
        file,
        |vb| Reranker::new(config, &vb),
        |model, batch| model.forward(batch),
    )
}

struct Reranker {
    encoder: Network,
    pooler: Linear,
    classifier: Linear,
}

impl Reranker {
    fn new(config: &Config, vb: &VarBuilder) -> Result<Self> {
        let hidden = config.hidden_size;
        Ok(Self {
            encoder: Network::new(config, vb)?,
            pooler: linear_with_activation(
                hidden,
                hidden,
                true,
                Activation::Tanh,
                vb.pp("pooler"),
            )?,
            classifier: linear(hidden, 1, vb.pp("classifier"))?,
        })
    }

    /// One logit for each sequence.
    fn forward(&self, batch: &Batch) -> Result<Tensor> {
        let firsts = Tensor::from_iter(batch.spans().map(|(first, _)| first as u32), &Device::Cpu)?;
        let states = self.encoder.forward(batch)?.index_select(&firsts, 0)?;
        self.classifier.forward(&self.pooler.forward(&states)?)
    }
}
