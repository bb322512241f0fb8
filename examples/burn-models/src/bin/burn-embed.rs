//! Embeds and ranks text with a quantized MiniLM in Burn.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use burn::tensor::{Device, Tensor, TensorData};
use burn_models::bert::Embedder;
use quantlane_burn::{ModelFile, Recipe};
use quantlane_example_pipelines::embed::{self, Config, Framework, Metadata};

struct Burn;

impl Framework for Burn {
    type Float = Embedder;
    type Int8 = Embedder;

    fn load(config: &Config, weights: &Path) -> Result<Embedder> {
        Embedder::load(config, weights, &Device::flex())
    }

    fn quantize(model: &Embedder) -> Result<Embedder> {
        Self::into_int8(model.clone())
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
            let vector = Tensor::<1>::from_data(TensorData::from(values), &Device::flex());
            file.insert_tensor(&name, vector)?;
        }
        Ok(file.save(path)?)
    }

    fn open(path: &Path) -> Result<(Embedder, Metadata)> {
        let mut file = ModelFile::load(path)?;
        let metadata = Metadata::from_saved(
            |name| file.text(name).ok(),
            |name| Ok(file.tensor::<1>(name)?.into_data().try_into_vec()?),
        )?;
        for (name, _) in metadata.vectors() {
            file.remove(&name);
        }
        Ok((Embedder::from_file(file, &metadata.config)?, metadata))
    }
}

fn main() -> ExitCode {
    embed::main::<Burn>(env!("CARGO_BIN_NAME"))
}
