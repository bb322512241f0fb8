//! A cross-encoder: BERT, and a head that scores each pair of texts.

use burn::module::Module;
use burn::tensor::{Device, Int, Tensor};
use quantlane::ModelFile;
use quantlane_burn::nn::{Linear, LinearConfig};
use quantlane_burn::{Activation, Quantizer, Result};
use quantlane_example_pipelines::embed::{Batch, Config};
use quantlane_example_pipelines::model::Model;

use crate::bert::network::Network;

/// The model in `file`, which is a float checkpoint's or a saved one's.
///
/// # Errors
/// If a layer is missing, stray or misshapen.
pub fn open(file: ModelFile, config: &Config) -> anyhow::Result<Box<dyn Model<Batch>>> {
    let config = Config {
        num_hidden_layers: crate::model::layers(config.num_hidden_layers, &file),
        ..config.clone()
    };
    let quantizer =
        Quantizer::new().with_names(|path| path.trim_start_matches("encoder.").to_owned());
    crate::model::open(
        file,
        Reranker::new(&config, &Device::flex())?,
        quantizer,
        Reranker::forward,
    )
}

#[derive(Module, Debug)]
struct Reranker {
    encoder: Network,
    pooler: Linear,
    classifier: Linear,
}

impl Reranker {
    fn new(config: &Config, device: &Device) -> Result<Self> {
        let linear = |outputs| LinearConfig::new(config.hidden_size, outputs).init(device);
        Ok(Self {
            encoder: Network::new(config, device)?,
            pooler: linear(config.hidden_size).with_activation(Activation::Tanh),
            classifier: linear(1),
        })
    }

    /// One logit for each sequence.
    fn forward(&self, batch: &Batch) -> Result<Tensor<2>> {
        let (states, firsts) = (
            self.encoder.forward(batch)?,
            Vec::from_iter(batch.spans().map(|(first, _)| first as u32)),
        );
        let firsts = Tensor::<1, Int>::from_data(&firsts[..], &states.device());
        self.classifier
            .try_forward(self.pooler.try_forward(states.select(0, firsts))?)
    }
}
