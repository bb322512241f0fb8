//! Classifies photos with a ResNet that Quantlane runs in int8, in Burn.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use burn_models::resnet::{QResNet, ResNet, input, values};
use quantlane_burn::ModelFile;
use quantlane_example_pipelines::classify::{self, Framework, Pixels};

struct Burn;

impl Framework for Burn {
    const PROGRAM: &str = env!("CARGO_BIN_NAME");
    type Float = ResNet;
    type Int8 = QResNet;

    fn load_float(path: &Path) -> Result<ResNet> {
        ResNet::load(path)
    }

    fn quantize(
        model: &ResNet,
        calibration: impl Iterator<Item = Result<Pixels>>,
    ) -> Result<QResNet> {
        QResNet::quantize(model, calibration)
    }

    fn save(model: &QResNet, card: &str, path: &Path) -> Result<()> {
        let mut file = model.to_file()?;
        file.insert_text("card", card)?;
        Ok(file.save(path)?)
    }

    fn load_saved(path: &Path) -> Result<(QResNet, String)> {
        let file = ModelFile::load(path)?;
        Ok((QResNet::from_file(&file)?, file.text("card")?.to_owned()))
    }

    fn run_float(model: &ResNet, pixels: Pixels) -> Result<Vec<f32>> {
        Ok(values(model.forward(input(pixels))))
    }

    fn run_int8(model: &QResNet, pixels: Pixels) -> Result<Vec<f32>> {
        Ok(values(model.forward(input(pixels))?))
    }

    fn sizes(int8: &QResNet, float: &ResNet) -> (usize, usize) {
        (int8.size_in_bytes(), float.size_in_bytes())
    }
}

fn main() -> ExitCode {
    classify::main::<Burn>()
}
