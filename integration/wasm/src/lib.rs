//! MiniLM from bytes, on the example programs' network. `scripts/check/everywhere` and `scripts/compare wasm` run it.

// The network takes two types from the pipelines, whose downloads and decoders do not build for wasm.
extern crate self as quantlane_example_pipelines;

#[path = "../../../examples/candle-models/src/bert.rs"]
mod bert;
#[cfg(target_arch = "wasm32")]
mod exports;

use candle_core::{DType, Device, Result, Tensor};
use quantlane_candle::nn::VarBuilder;
use quantlane_candle::{ModelFile, Quantizer};

use bert::Bert;

mod embed {
    pub struct Config {
        pub vocab_size: usize,
        pub max_position_embeddings: usize,
        pub hidden_size: usize,
        pub intermediate_size: usize,
        pub num_hidden_layers: usize,
        pub num_attention_heads: usize,
        pub layer_norm_eps: f64,
    }

    pub struct Batch {
        pub ids: Vec<u32>,
        pub positions: Vec<u32>,
        pub lengths: Vec<usize>,
    }
}

trait Network: Sized {
    type Config;
    type Input;

    fn new(config: &Self::Config, vb: &VarBuilder) -> Result<Self>;
    fn run(&mut self, input: &Self::Input) -> Result<Tensor>;
}

const CONFIG: embed::Config = embed::Config {
    vocab_size: 30_522,
    max_position_embeddings: 512,
    hidden_size: 384,
    intermediate_size: 1536,
    num_hidden_layers: 6,
    num_attention_heads: 12,
    layer_norm_eps: 1e-12,
};

/// The model, in float or in int8.
pub struct MiniLm(Bert, Quantizer);

impl MiniLm {
    /// On candle's own layers, from safetensors with the network's names.
    pub fn in_float(checkpoint: Vec<u8>) -> Result<Self> {
        let (mut quantizer, weights) = (
            Quantizer::new(),
            VarBuilder::from_buffered_safetensors(checkpoint, DType::F32, &Device::Cpu)?,
        );
        Ok(Self(
            quantizer.build(weights, |vb| Bert::new(&CONFIG, &vb))?,
            quantizer,
        ))
    }

    /// From what [`quantize`](Self::quantize) gave.
    pub fn in_int8(saved: &[u8]) -> Result<Self> {
        let mut quantizer = Quantizer::new();
        Ok(Self(
            quantizer.load_file(ModelFile::from_bytes(saved)?, |vb| Bert::new(&CONFIG, &vb))?,
            quantizer,
        ))
    }

    /// Turns it to int8, and gives its file.
    pub fn quantize(&mut self) -> Result<Vec<u8>> {
        self.1.quantize()?;
        self.1.to_file()?.to_bytes()
    }

    /// The sum of the tokens' states, in their order.
    pub fn embed(&mut self, ids: &[u32]) -> Result<Vec<f32>> {
        let batch = embed::Batch {
            ids: ids.to_vec(),
            positions: (0..ids.len() as u32).collect(),
            lengths: vec![ids.len()],
        };
        let mut sum = vec![0.0; CONFIG.hidden_size];
        for state in self.0.run(&batch)?.to_vec2::<f32>()? {
            sum.iter_mut().zip(state).for_each(|(sum, x)| *sum += x);
        }
        Ok(sum)
    }
}
