//! A cross-encoder: BERT, and a head that scores each pair of texts.

use burn::module::Module;
use burn::tensor::{Device, Int, Tensor};
use quantlane_burn::nn::{Linear, LinearConfig};
use quantlane_burn::{Activation, Quantizer, Result};
use quantlane_example_pipelines::embed::{Batch, Config};

use crate::{Bert, Network};

/// It takes a query and a text as one sequence.
#[derive(Module, Debug)]
pub struct Reranker {
    encoder: Bert,
    pooler: Linear,
    classifier: Linear,
}

impl Network for Reranker {
    type Config = Config;
    type Input = Batch;

    fn new(config: &Config, max_layers: usize, device: &Device) -> anyhow::Result<Self> {
        let linear = |outputs| LinearConfig::new(config.hidden_size, outputs).init(device);
        Ok(Self {
            encoder: Bert::new(config, max_layers, device)?,
            pooler: linear(config.hidden_size).with_activation(Activation::Tanh),
            classifier: linear(1),
        })
    }

    fn quantizer(_: &Config) -> Quantizer {
        Quantizer::new().with_names(|path| path.trim_start_matches("encoder.").to_owned())
    }

    /// One logit for each sequence.
    fn run(&self, batch: &Batch) -> Result<Tensor<2>> {
        let (states, firsts) = (
            self.encoder.run(batch)?,
            Vec::from_iter(batch.spans().map(|(first, _)| first as u32)),
        );
        let firsts = Tensor::<1, Int>::from_data(&firsts[..], &states.device());
        self.classifier
            .try_forward(self.pooler.try_forward(states.select(0, firsts))?)
    }
}
