//! Takes a ResNet-18 of Burn's own layers from its checkpoint to an int8 file, and runs that.

use burn::tensor::{Device, Tensor};
use burn_models::{StockResNet, input};
use quantlane_burn::{Compiled, Outliers, Recipe};
use quantlane_example_pipelines::classify::{Classifier, tour};

fn main() -> std::process::ExitCode {
    tour(env!("CARGO_BIN_NAME"), |checkpoint, photos, file| {
        let samples = Vec::from_iter(photos.iter().map(input));
        let mut model = Compiled::new(
            StockResNet::load(checkpoint)?,
            StockResNet::forward,
            &samples[0],
        )?;
        // Optional. A few photos miss the last stage's largest values, and pooled features need no rotation.
        model.configure("layer4.*.sum", Recipe::new().with_headroom(1.5))?;
        model.configure("fc", Recipe::new().with_outliers(Outliers::Ignore))?;
        model.calibrate(&samples)?;
        model.quantize()?;
        model.save(file)?;

        let loaded = Compiled::load(
            file,
            StockResNet::new(&Device::flex()),
            StockResNet::forward,
        )?;
        Ok([model, loaded].map(classifier))
    })
}

fn classifier(model: Compiled<Tensor<4>, Tensor<2>>) -> Classifier {
    Box::new(move |photo| Ok(model.forward(input(photo))?.into_data().try_into_vec()?))
}
