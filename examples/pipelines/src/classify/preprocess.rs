//! From a photo to a model's input, as timm or transformers does it for evaluation.

use anyhow::{Result, bail, ensure};
use image::RgbImage;
use image::imageops::{self, FilterType};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::json::Json;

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
    /// No crop: the photo is squashed to a square. timm has no mode of this name.
    Whole,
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
    /// Reads a `pretrained_cfg` a key at a time, so that an error names its key.
    pub(super) fn from_timm(json: &Json) -> Result<Self> {
        Ok(Self {
            input_size: json.require("input_size")?,
            interpolation: json.require("interpolation")?,
            crop_pct: json.require("crop_pct")?,
            crop_mode: json.get("crop_mode")?.unwrap_or_default(),
            mean: json.require("mean")?,
            std: json.require("std")?,
        })
    }

    /// That of a ViT's `preprocessor_config.json`, for a model that takes photos of `side`.
    pub(super) fn from_transformers(json: &Json, side: u32) -> Result<Self> {
        for key in ["image_processor_type", "feature_extractor_type"] {
            let class = json.get::<String>(key)?.unwrap_or("ViT".into());
            ensure!(
                class.starts_with("ViT"),
                "{}: {key} is {class:?}, but only ViT's is supported",
                json.name
            );
        }
        json.expect("do_resize", true)?;
        json.refuse(["do_center_crop", "do_pad", "auto_map"])?;
        let size = json.get("size")?.unwrap_or(json!(224));
        ensure!(
            [
                json!(side),
                json!([side, side]),
                json!({ "height": side, "width": side })
            ]
            .contains(&size),
            "{}: size is {size}, but the model takes {side} by {side}",
            json.name
        );
        let interpolation = match json.get("resample")?.unwrap_or(2) {
            2 => Interpolation::Bilinear,
            3 => Interpolation::Bicubic,
            other => bail!(
                "{}: resample is {other}, but only 2 and 3 are supported",
                json.name
            ),
        };
        // Here a level is always divided by 255 first.
        let factor = match json.get("do_rescale")?.unwrap_or(true) {
            true => json
                .get::<f64>("rescale_factor")?
                .map_or(1.0, |factor| (factor * 255.0) as f32),
            false => 255.0,
        };
        let normalize = json.get("do_normalize")?.unwrap_or(true);
        let channels = |key, neutral: f32| {
            let values = match json.value[key].as_f64() {
                _ if !normalize => [neutral; 3],
                Some(value) => [value as f32; 3],
                None => json.get(key)?.unwrap_or([0.5; 3]),
            };
            anyhow::Ok(values.map(|value| value / factor))
        };
        let (mean, std) = (channels("image_mean", 0.0)?, channels("image_std", 1.0)?);
        let preprocess = Self {
            input_size: [3, side, side],
            interpolation,
            crop_pct: 1.0,
            crop_mode: CropMode::Whole,
            mean,
            std,
        };
        preprocess.check().map(|()| preprocess)
    }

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

    /// Resizes `photo`, crops its centre if the model asks for that, and normalizes it.
    pub fn apply(&self, photo: &RgbImage) -> Pixels {
        let side = self.input_size[1];
        let filter = match self.interpolation {
            Interpolation::Bicubic => FilterType::CatmullRom,
            Interpolation::Bilinear => FilterType::Triangle,
        };
        let resized = &match self.crop_mode {
            CropMode::Center => self.shrunk(photo, filter),
            // A resize changes the height first, which would make a long strip swell.
            CropMode::Whole if photo.height() < side => imageops::resize(
                &imageops::resize(photo, side, photo.height(), filter),
                side,
                side,
                filter,
            ),
            CropMode::Whole => imageops::resize(photo, side, side, filter),
        };
        let [left, top] = [resized.width(), resized.height()]
            .map(|len| (f64::from(len - side) / 2.0).round_ties_even() as u32);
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

    /// `photo`, with its shorter side a little longer than the crop.
    fn shrunk(&self, photo: &RgbImage, filter: FilterType) -> RgbImage {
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
        imageops::resize(&*middle, width, height, filter)
    }
}
