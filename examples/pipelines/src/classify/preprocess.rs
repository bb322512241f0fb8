//! From a photo to a model's input, as timm does it for evaluation.

use anyhow::{Result, ensure};
use image::RgbImage;
use image::imageops::{self, FilterType};
use serde::{Deserialize, Serialize};

/// The largest input that a config may ask for. timm's ResNets go up to 448.
const MAX_SIDE: u32 = 1024;

/// A longer photo is cut to this shape before it is resized, or a strip one pixel high would swell
/// to gigabytes. The centre crop would drop those ends anyway.
const MAX_ASPECT: u32 = 8;

/// One normalized photo.
#[derive(Clone, Debug)]
pub struct Pixels {
    /// Row-major.
    pub values: Vec<f32>,
    /// `[1, 3, side, side]`.
    pub shape: [usize; 4],
}

/// The `pretrained_cfg` of a timm `config.json`. The default is that of timm's `a1_in1k` ResNets.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Preprocess {
    input_size: [u32; 3],
    interpolation: Interpolation,
    crop_pct: f64,
    #[serde(default)]
    crop_mode: CropMode,
    mean: [f32; 3],
    std: [f32; 3],
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Interpolation {
    Bicubic,
    Bilinear,
}

/// It is read so that timm's other modes are refused rather than ignored.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum CropMode {
    #[default]
    Center,
}

impl Default for Preprocess {
    fn default() -> Self {
        Self {
            input_size: [3, 224, 224],
            interpolation: Interpolation::Bicubic,
            crop_pct: 0.95,
            crop_mode: CropMode::Center,
            mean: [0.485, 0.456, 0.406],
            std: [0.229, 0.224, 0.225],
        }
    }
}

impl Preprocess {
    /// Refuses values that [`apply`](Self::apply) cannot work with.
    pub(super) fn check(&self) -> Result<()> {
        let Self {
            input_size,
            crop_pct,
            mean,
            std,
            ..
        } = self;
        ensure!(
            matches!(*input_size, [3, side @ 1..=MAX_SIDE, width] if width == side),
            "input_size is {input_size:?}, not [3, n, n] with n from 1 to {MAX_SIDE}"
        );
        ensure!(
            (0.5..=1.0).contains(crop_pct),
            "crop_pct is {crop_pct}, not from 0.5 to 1"
        );
        ensure!(
            mean.iter().all(|mean| mean.is_finite()) && std.iter().all(|std| std.is_normal()),
            "cannot normalize with mean {mean:?} and std {std:?}"
        );
        Ok(())
    }

    /// Resizes the shorter side of `photo`, crops the centre and normalizes it.
    pub fn apply(&self, photo: &RgbImage) -> Pixels {
        let side = self.input_size[1];
        let short = photo.width().min(photo.height());
        let [width, height] = [photo.width(), photo.height()].map(|len| {
            // The same number of pixels goes from each end, so the centre stays where it is.
            len - len.saturating_sub(short.saturating_mul(MAX_ASPECT)) / 2 * 2
        });
        let (left, top) = ((photo.width() - width) / 2, (photo.height() - height) / 2);
        let middle = imageops::crop_imm(photo, left, top, width, height);

        let resized_short = (f64::from(side) / self.crop_pct) as u64;
        let [width, height] =
            [width, height].map(|len| (resized_short * u64::from(len) / u64::from(short)) as u32);
        let filter = match self.interpolation {
            Interpolation::Bicubic => FilterType::CatmullRom,
            Interpolation::Bilinear => FilterType::Triangle,
        };
        let resized = &imageops::resize(&*middle, width, height, filter);

        let [left, top] =
            [width, height].map(|len| (f64::from(len - side) / 2.0).round_ties_even() as u32);
        let values = (0..3).flat_map(|channel| {
            (0..side * side).map(move |i| {
                let value = resized.get_pixel(left + i % side, top + i / side)[channel];
                (f32::from(value) / 255.0 - self.mean[channel]) / self.std[channel]
            })
        });
        Pixels {
            values: values.collect(),
            shape: [1, 3, side as usize, side as usize],
        }
    }
}
