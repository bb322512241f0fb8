//! Embeds and ranks text with a quantized MiniLM in candle.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use candle_core::{Device, Tensor};
use candle_models::bert::{Bert, QBert};
use quantlane_candle::ModelFile;
use quantlane_example_pipelines::embed::{self, Config, Framework, Metadata};

struct Candle;

impl Framework for Candle {
    type Float = Bert;
    type Int8 = QBert;

    fn load(config: &Config, weights: &Path) -> Result<Bert> {
        Ok(Bert::load(config, weights)?)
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
            file.insert_tensor(&name, &Tensor::new(values, &Device::Cpu)?)?;
        }
        Ok(file.save(path)?)
    }

    fn open(path: &Path) -> Result<(QBert, Metadata)> {
        let file = ModelFile::load(path)?;
        let metadata = Metadata::from_saved(
            |name| file.text(name).ok(),
            |name| Ok(file.tensor(name)?.to_vec1()?),
        )?;
        let model = QBert::from_file(&file, &metadata.config)?;
        model.check(&metadata.config)?;
        Ok((model, metadata))
    }
}

fn main() -> ExitCode {
    embed::main::<Candle>(env!("CARGO_BIN_NAME"))
}
