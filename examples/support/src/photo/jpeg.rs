//! What `image` does not do for a JPEG: notice that it is cut short, and decode it reduced.

use anyhow::{Context, Result, anyhow, ensure};
use image::RgbImage;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

const CUT_SHORT: &str = "it is cut short";

const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;

/// What a reduction leaves of the shorter side, where it can: well over any ResNet's input.
const REDUCED_SIDE: usize = 800;

/// A JPEG file whose markers show no scan to be missing.
pub(super) struct Jpeg {
    bytes: Vec<u8>,
    /// If so, the last scan may be cut.
    lacked_end: bool,
}

impl Jpeg {
    /// Adds the end marker, if a baseline file stops in or after its last scan.
    pub(super) fn new(mut bytes: Vec<u8>) -> Result<Self> {
        let lacked_end = ending(&bytes).context(CUT_SHORT)? != Ending::Marker;
        if lacked_end {
            // Any number of 0xff may come before a marker, so half a marker does no harm.
            bytes.extend([0xff, END_OF_IMAGE]);
        }
        Ok(Self { bytes, lacked_end })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Refuses a file that stops inside its last scan, whose rest a lenient decoder paints grey in
    /// silence. Only a file without an end marker is decoded strictly, since cameras write harmless
    /// oddities that this refuses too.
    pub(super) fn check_whole(&self) -> Result<()> {
        if self.lacked_end {
            let whole = self.decode(true, |_| JpegScale::Eighth).is_ok();
            ensure!(whole, CUT_SHORT);
        }
        Ok(())
    }

    /// Decodes at an eighth, a quarter or half of each side, and never holds the full image.
    pub(super) fn decode_reduced(&self) -> Result<RgbImage> {
        self.decode(false, |shorter_side| match shorter_side / REDUCED_SIDE {
            8.. => JpegScale::Eighth,
            4..8 => JpegScale::Quarter,
            _ => JpegScale::Half,
        })
    }

    fn decode(&self, strict: bool, scale_for: fn(usize) -> JpegScale) -> Result<RgbImage> {
        let options = DecoderOptions::default()
            .set_strict_mode(strict)
            .set_max_width(usize::MAX)
            .set_max_height(usize::MAX);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&self.bytes), options);
        decoder.decode_headers().map_err(|e| anyhow!("{e}"))?;
        let (width, height) = decoder.dimensions().context("it has no size")?;
        let scale = scale_for(width.min(height));
        let reduced = decoder.scaled_dimensions(scale);
        let (width, height) = reduced.context("this kind of JPEG cannot be reduced")?;
        let mut image = RgbImage::new(width.try_into()?, height.try_into()?);
        let decoded = decoder.decode_scaled_into(scale, &mut image);
        decoded.map_err(|e| anyhow!("{e}"))?;
        Ok(image)
    }
}

/// What an image ends with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Marker,
    SequentialScan,
}

/// How the first image in `rest` ends. `None` if it stops before its last scan, or is progressive and
/// has no end marker: no decoder tells reliably whether such a scan is whole.
fn ending(mut rest: &[u8]) -> Option<Ending> {
    // The components of a sequential frame that no scan has yet given.
    let mut unfinished = None;
    while let Some(at) = rest.iter().position(|&byte| byte == 0xff) {
        rest = &rest[at + 1..];
        let marker = match rest.first() {
            Some(&END_OF_IMAGE) => return Some(Ending::Marker),
            Some(&marker @ (0xc0..=0xcf | START_OF_SCAN..=0xfe)) => marker,
            _ => continue,
        };
        // Tables and metadata may hold any bytes, even a thumbnail with an end of its own.
        let length = u16::from_be_bytes(*rest[1..].first_chunk()?);
        let segment;
        (segment, rest) = rest[3..].split_at_checked(length.saturating_sub(2).into())?;
        match (marker, segment) {
            (0xc0 | 0xc1, &[_, _, _, _, _, components, ..]) => unfinished = Some(components),
            (START_OF_SCAN, &[components, ..]) => {
                unfinished = unfinished.map(|count| count.saturating_sub(components));
            }
            _ => {}
        }
    }
    (unfinished == Some(0)).then_some(Ending::SequentialScan)
}
