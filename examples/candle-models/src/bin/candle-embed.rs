//! Embeds and ranks text with a quantized MiniLM in candle.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use candle_core::{Device, Tensor};
use candle_models::bert::Embedder;
use quantlane_candle::{ModelFile, Recipe};
use quantlane_example_pipelines::embed::{self, Config, Framework, Metadata};

struct Candle;

impl Framework for Candle {
    type Float = Embedder;
    type Int8 = Embedder;

    fn load(config: &Config, weights: &Path) -> Result<Embedder> {
        Embedder::load(config, weights)
    }

    fn quantize(model: &Embedder) -> Result<Embedder> {
        Self::into_int8(model.try_clone()?)
    }

    fn into_int8(model: Embedder) -> Result<Embedder> {
        Ok(model.quantize(Recipe::new())?)
    }

    fn save(model: &Embedder, metadata: &Metadata, path: &Path) -> Result<()> {
        let mut file = model.to_file()?;
        for (name, text) in metadata.texts() {
            file.insert_text(name, text)?;
        }
        for (name, values) in metadata.vectors() {
            file.insert_tensor(&name, &Tensor::new(values, &Device::Cpu)?)?;
        }
        Ok(file.save(path)?)
    }

    fn open(path: &Path) -> Result<(Embedder, Metadata)> {
        let mut file = ModelFile::load(path)?;
        let metadata = Metadata::from_saved(
            |name| file.text(name).ok(),
            |name| Ok(file.tensor(name)?.to_vec1()?),
        )?;
        for (name, _) in metadata.vectors() {
            file.remove(&name);
        }
        Ok((Embedder::from_file(file, &metadata.config)?, metadata))
    }
}

fn main() -> ExitCode {
    embed::main::<Candle>(env!("CARGO_BIN_NAME"))
}
