//! A cross-encoder: BERT, and a head that scores each pair of texts.

use candle_core::{Device, Module, Result, Tensor};
use quantlane_candle::Activation;
use quantlane_candle::nn::{Linear, VarBuilder, linear, linear_with_activation};
use quantlane_example_pipelines::embed::{Batch, Config};

use crate::{Bert, Network};

/// It takes a query and a text as one sequence.
pub struct Reranker {
    encoder: Bert,
    pooler: Linear,
    classifier: Linear,
}

impl Network for Reranker {
    type Config = Config;
    type Input = Batch;

    fn new(config: &Config, vb: &VarBuilder) -> Result<Self> {
        let hidden = config.hidden_size;
        Ok(Self {
            encoder: Bert::new(config, vb)?,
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
    fn run(&mut self, batch: &Batch) -> Result<Tensor> {
        let firsts = Tensor::from_iter(batch.spans().map(|(first, _)| first as u32), &Device::Cpu)?;
        let states = self.encoder.run(batch)?.index_select(&firsts, 0)?;
        self.classifier.forward(&self.pooler.forward(&states)?)
    }
}
