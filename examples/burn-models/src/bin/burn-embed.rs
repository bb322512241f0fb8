//! Embeds and ranks text with a quantized MiniLM in Burn.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use burn::tensor::{Device, Tensor, TensorData};
use burn_models::bert::{Bert, QBert};
use quantlane_burn::ModelFile;
use quantlane_example_pipelines::embed::{self, Config, Framework, Metadata};

struct Burn;

impl Framework for Burn {
    type Float = Bert;
    type Int8 = QBert;

    fn load(config: &Config, weights: &Path) -> Result<Bert> {
        Bert::load(config, weights, &Device::flex())
    }

    fn quantize(model: &Bert) -> Result<QBert> {
        Ok(QBert::from_float(model)?)
    }

    fn save(model: &QBert, metadata: &Metadata, path: &Path) -> Result<()> {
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

    fn open(path: &Path) -> Result<(QBert, Metadata)> {
        let file = ModelFile::load(path)?;
        let metadata = Metadata::from_saved(
            |name| file.text(name).ok(),
            |name| Ok(file.tensor::<1>(name)?.into_data().try_into_vec()?),
        )?;
        let model = QBert::from_file(&file, &metadata.config)?;
        model.check(&metadata.config)?;
        Ok((model, metadata))
    }
}

fn main() -> ExitCode {
    embed::main::<Burn>(env!("CARGO_BIN_NAME"))
}
