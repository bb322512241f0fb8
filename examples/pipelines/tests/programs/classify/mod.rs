//! The classify program.

mod input;
mod model;
mod settings;
pub mod tiny;
mod vit;

use image::{Rgb, RgbImage};
use serde::Deserialize;

use super::{Outcome, Sandbox};
use tiny::{Kind, SIDE, Tiny};

/// The number of photos in a sandbox's `photos`.
const PHOTOS: u64 = 4;

impl Sandbox {
    pub fn resnet() -> Self {
        Self::with_resnet(&Tiny::new(Kind::Basic))
    }

    /// With `model`, and some `photos`.
    pub fn with_resnet(model: &Tiny) -> Self {
        let sandbox = Self::empty(crate::CLASSIFY);
        sandbox.write("model/config.json", model.config.to_string());
        sandbox.write(
            "model/model.safetensors",
            super::fixtures::checkpoint(&model.tensors),
        );
        for seed in 0..PHOTOS {
            sandbox.save(&format!("photos/{seed}.png"), &photo(seed));
        }
        sandbox
    }

    fn save(&self, name: &str, photo: &RgbImage) {
        photo.save(self.path(name)).unwrap();
    }

    /// Runs the program on the words of `line`.
    fn line(&self, line: &str) -> Outcome {
        self.run(line, &[])
    }

    /// The same in int8 with `--json`, calibrated on `photos`, which is quick.
    fn classify(&self, line: &str) -> Outcome {
        self.line(&format!("--model model --calibrate photos --json {line}"))
    }
}

/// Noise around a colour, both from `seed`, of the size that the tiny models take.
pub fn photo(seed: u64) -> RgbImage {
    let mut rng = fastrand::Rng::with_seed(seed);
    let colour = [(); 3].map(|()| rng.u8(..160));
    let pixel = |_, _| Rgb(colour.map(|value| value + rng.u8(..96)));
    RgbImage::from_fn(SIDE as u32, SIDE as u32, pixel)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    input: String,
    classes: Vec<usize>,
    scores: Vec<f64>,
}

impl Outcome {
    fn answers(&self) -> Vec<Answer> {
        self.records()
    }
}
