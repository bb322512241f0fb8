//! All of the embed programs but the model: a framework implements [`Framework`] and calls [`main`].

mod batch;
mod checkpoint;
mod config;
mod head;
mod metadata;
mod models;
mod modules;
mod positions;
mod program;
mod report;
mod settings;
mod tokenizer;

use std::path::Path;

use anyhow::{Result, bail};

pub use batch::Batch;
pub use checkpoint::read_checkpoint;
pub(crate) use checkpoint::read_encoder;
pub use config::Config;
#[doc(hidden)]
pub use head::normalize;
pub use metadata::Metadata;
pub(crate) use positions::Positions;
pub use program::main;

/// A sentence model, in either precision.
pub trait Encoder {
    /// The mean of each sentence's token states, scaled to length 1, one after another.
    ///
    /// # Errors
    /// If the framework or a layer fails.
    fn embed(&self, batch: &Batch) -> Result<Vec<f32>>;

    /// The last layer's state of each token, one after another. A model that pools in another way
    /// than [`embed`](Self::embed), or has layers after the pooling, starts from these.
    ///
    /// # Errors
    /// If the framework or a layer fails, and always unless it is implemented.
    fn token_states(&self, _batch: &Batch) -> Result<Vec<f32>> {
        bail!("the model needs more than mean pooling, which is all that this encoder has")
    }

    /// The memory that the weights take.
    fn size_in_bytes(&self) -> usize;
}

/// How a framework makes, saves and loads its models.
pub trait Framework {
    /// The model on the framework's built-in layers.
    type Float: Encoder + 'static;
    /// The model with quantized linear layers.
    type Int8: Encoder + 'static;

    /// Reads the f32 model from a safetensors file.
    ///
    /// # Errors
    /// If the file cannot be read or does not fit `config`.
    fn load(config: &Config, weights: &Path) -> Result<Self::Float>;

    /// Quantizes the linear layers.
    ///
    /// # Errors
    /// If a weight is not finite.
    fn quantize(model: &Self::Float) -> Result<Self::Int8>;

    /// [`quantize`](Self::quantize), for a model that is not needed afterwards.
    ///
    /// # Errors
    /// As that.
    fn into_int8(model: Self::Float) -> Result<Self::Int8> {
        Self::quantize(&model)
    }

    /// Writes `model` and `metadata` to one file.
    ///
    /// # Errors
    /// If writing fails.
    fn save(model: &Self::Int8, metadata: &Metadata, path: &Path) -> Result<()>;

    /// Reads what [`save`](Self::save) wrote, in any framework.
    ///
    /// # Errors
    /// If the file cannot be read or holds something else.
    fn open(path: &Path) -> Result<(Self::Int8, Metadata)>;
}
