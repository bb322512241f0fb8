//! The photos that set a quantized model's scales.

use anyhow::Result;
use image::imageops;
use quantlane_example_support::photo::SAMPLES;

use super::{Pixels, Preprocess};

/// Crops of the embedded photos, made one at a time.
pub fn default_calibration(preprocess: &Preprocess) -> impl Iterator<Item = Result<Pixels>> {
    SAMPLES.iter().flat_map(move |sample| {
        [1, 2].into_iter().map(move |zoom| {
            let photo = sample.decode()?;
            let (width, height) = (photo.width() / zoom, photo.height() / zoom);
            let crop = imageops::crop_imm(&photo, 0, 0, width, height);
            Ok(preprocess.apply(&crop.to_image()))
        })
    })
}
