//! Classifies photos with a ResNet or a ViT that Quantlane runs in int8, in Burn.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use burn_models::resnet::{Classifier, input, values};
use quantlane_burn::ModelFile;
use quantlane_example_pipelines::classify::{self, Framework, Pixels};

struct Burn;

impl Framework for Burn {
    const PROGRAM: &str = env!("CARGO_BIN_NAME");
    type Float = Classifier;
    type Int8 = Classifier;

    fn load_float(path: &Path) -> Result<Classifier> {
        Classifier::load(path)
    }

    fn quantize(
        model: &Classifier,
        calibration: impl Iterator<Item = Result<Pixels>>,
    ) -> Result<Classifier> {
        model.clone().quantize(calibration)
    }

    fn into_int8(
        model: Classifier,
        calibration: impl Iterator<Item = Result<Pixels>>,
    ) -> Result<Classifier> {
        model.quantize(calibration)
    }

    fn save(model: &Classifier, card: &str, path: &Path) -> Result<()> {
        let mut file = model.to_file()?;
        file.insert_text("card", card)?;
        Ok(file.save(path)?)
    }

    fn load_saved(path: &Path) -> Result<(Classifier, String)> {
        let file = ModelFile::load(path)?;
        let card = file.text("card")?.to_owned();
        Ok((Classifier::from_file(file)?, card))
    }

    fn run_float(model: &Classifier, pixels: Pixels) -> Result<Vec<f32>> {
        Self::run_int8(model, pixels)
    }

    fn run_int8(model: &Classifier, pixels: Pixels) -> Result<Vec<f32>> {
        Ok(values(model.forward(input(pixels))?))
    }

    fn sizes(int8: &Classifier, float: &Classifier) -> (usize, usize) {
        (int8.size_in_bytes(), float.size_in_bytes())
    }
}

fn main() -> ExitCode {
    classify::main_with_vit::<Burn>(burn_models::vit::open)
}
