//! The operands that both programs derive from a photo.

use anyhow::Result;
use image::RgbImage;
use quantlane::QParams;

/// The slope of the leaky ReLU.
pub const SLOPE: f64 = 0.1;

/// A photo's tensors as row-major data, shaped [`shape`](Self::shape) unless noted.
pub struct Inputs {
    /// `[3, height, width]`.
    pub shape: [usize; 3],
    /// The photo.
    pub pixels: Vec<u8>,
    /// The photo, flipped left to right.
    pub mirrored: Vec<u8>,
    /// The photo, from -1 to 1.
    pub centred: Vec<f32>,
    /// The mirrored photo, stretched so far that subtracting its shadows overflows i16.
    pub background: Vec<i16>,
    /// The rows that scatter hits, each up to twice.
    pub rows: Vec<i64>,
    /// What scatter adds to them: the top of the mirrored photo, from -1 to 1.
    pub updates: Vec<f32>,
    /// `[3, rows.len(), width]`.
    pub updates_shape: [usize; 3],
    /// The parameters for adding `pixels` and `mirrored`.
    pub blend: Blend,
}

impl Inputs {
    pub(super) fn new(photo: &RgbImage) -> Result<Self> {
        let (height, width) = (photo.height() as usize, photo.width() as usize);
        let channel = |c: usize| photo.pixels().map(move |pixel| pixel[c]);
        let pixels: Vec<u8> = (0..3).flat_map(channel).collect();
        let mirrored: Vec<u8> = pixels
            .chunks(width)
            .flat_map(|row| row.iter().rev().copied())
            .collect();
        let centre = |&value: &u8| f32::from(value) / 127.5 - 1.0;
        let stretch = |&value: &u8| (i16::from(value) - 128).saturating_mul(384);
        let hits = height.div_ceil(2);
        let tops = mirrored
            .chunks(height * width)
            .flat_map(|plane| &plane[..hits * width]);
        Ok(Self {
            shape: [3, height, width],
            centred: pixels.iter().map(centre).collect(),
            background: mirrored.iter().map(stretch).collect(),
            rows: (0..hits).map(|i| (height - 1 - i / 2 * 3) as i64).collect(),
            updates: tops.map(centre).collect(),
            updates_shape: [3, hits, width],
            blend: Blend {
                a: QParams::u8(0.0186, 114)?,
                b: QParams::u8(0.0113, 97)?,
                output: QParams::u8(0.0217, 121)?,
            },
            pixels,
            mirrored,
        })
    }
}

/// The parameters of a quantized addition.
#[derive(Clone, Copy, Debug)]
pub struct Blend {
    /// Those of the first operand.
    pub a: QParams,
    /// Those of the second.
    pub b: QParams,
    /// Those of the sum.
    pub output: QParams,
}

impl Blend {
    /// `[ra, rb, t]` such that the sum's code is `a * ra + b * rb + t`, truncated and clamped.
    ///
    /// `t` includes a half, so that a saturating cast also does the rounding. That spares the
    /// built-in way three passes.
    pub fn coefficients(self) -> [f64; 3] {
        let ratio = |input: QParams| f64::from(input.scale() / self.output.scale());
        let zero = |params: QParams| f64::from(params.zero_point());
        let (ra, rb) = (ratio(self.a), ratio(self.b));
        [
            ra,
            rb,
            zero(self.output) - ra * zero(self.a) - rb * zero(self.b) + 0.5,
        ]
    }
}
