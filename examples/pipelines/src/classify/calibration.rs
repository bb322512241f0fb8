//! The photos that set a quantized model's scales, and the room left above what they reach.

use image::{Rgb, RgbImage, imageops};
use quantlane::{Outliers, Recipe};
use quantlane_example_support::photo::SAMPLES;

use super::{Architecture, BlockSpec, Pixels, Preprocess};

/// The squares cut from each embedded photo: their side in percent of its shorter one, and their
/// place in percent of the room that leaves across and down.
const CROPS: [[u32; 3]; 4] = [[100, 50, 50], [80, 0, 0], [60, 100, 100], [40, 50, 25]];

/// Crops of the embedded photos at several scales, every other one mirrored, made one at a time.
pub fn default_calibration(preprocess: &Preprocess) -> impl Iterator<Item = Pixels> {
    SAMPLES.iter().flat_map(move |sample| {
        CROPS
            .iter()
            .enumerate()
            .map(move |(i, [side, across, down])| {
                let photo = sample.decode().expect("an embedded photo is whole");
                let side = photo.width().min(photo.height()) * side / 100;
                let left = (photo.width() - side) * across / 100;
                let top = (photo.height() - side) * down / 100;
                let mut crop = imageops::crop_imm(&photo, left, top, side, side).to_image();
                if i % 2 == 1 {
                    imageops::flip_horizontal_in_place(&mut crop);
                }
                preprocess.apply(&crop)
            })
    })
}

/// Whether any calibration photo has the contrast to reach the ranges that real photos do.
pub(super) struct Contrast {
    /// From black to white, in each channel of the model's input.
    spans: Vec<f64>,
    /// The largest standard deviation of a channel so far, as a share of its span.
    highest: f64,
}

impl Contrast {
    /// Ten levels in 255. Ordinary photos have some fifty.
    const FLAT: f64 = 0.04;

    pub(super) fn new(preprocess: &Preprocess) -> Self {
        let [black, white] =
            [0, 255].map(|level| preprocess.apply(&RgbImage::from_pixel(1, 1, Rgb([level; 3]))));
        let ends = channels(&black).zip(channels(&white));
        let spans = ends.map(|(black, white)| f64::from(white[0] - black[0]).abs());
        Self {
            spans: spans.collect(),
            highest: 0.0,
        }
    }

    pub(super) fn add(&mut self, pixels: &Pixels) {
        for (channel, span) in channels(pixels).zip(&self.spans) {
            let values = || channel.iter().copied().map(f64::from);
            let count = channel.len() as f64;
            let mean = values().sum::<f64>() / count;
            let variance = values().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
            self.highest = self.highest.max(variance.sqrt() / span);
        }
    }

    pub(super) fn is_flat(&self) -> bool {
        self.highest < Self::FLAT
    }
}

fn channels(pixels: &Pixels) -> impl Iterator<Item = &[f32]> {
    pixels.values.chunks(pixels.shape[2] * pixels.shape[3])
}

/// How many times wider than what calibration saw the ranges of `block` should be.
///
/// Any photo has the edges and textures that the first stages answer to. The last stage answers to
/// whole objects, which a few photos mostly lack, so its largest values are still to come; and
/// clipping those costs far more than coarser steps do.
fn headroom(block: &BlockSpec) -> f32 {
    if block.name.starts_with("layer4.") {
        1.5
    } else {
        1.0
    }
}

/// The patterns and recipes to give a quantizer.
pub fn recipes(architecture: &Architecture) -> impl Iterator<Item = (&str, Recipe)> {
    let blocks = architecture.blocks.iter();
    let blocks = blocks.map(|block| (&*block.name, Recipe::new().with_headroom(headroom(block))));
    // Pooled features are never negative, and a rotation would give up the bit that this saves.
    blocks.chain([("fc", Recipe::new().with_outliers(Outliers::Ignore))])
}
