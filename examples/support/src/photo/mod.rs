//! Photos as upright 8-bit RGB, from a file or from the embedded samples.

mod jpeg;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::codecs::jpeg::JpegDecoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};

use jpeg::Jpeg;

/// The most pixels that are decoded at full size. A small file can claim any size, so this is
/// checked against its header.
pub const MAX_PIXELS: u64 = 64_000_000;

/// The most pixels of a JPEG that [`open_reduced`] takes. Phones go to just over 200 million.
pub const MAX_JPEG_PIXELS: u64 = 250_000_000;

/// The most pixels to decode at full size, and the most of a JPEG to decode at all.
#[derive(Clone, Copy)]
struct Limits {
    full: u64,
    jpeg: u64,
}

impl Limits {
    const fn full_size(pixels: u64) -> Self {
        Self {
            full: pixels,
            jpeg: pixels,
        }
    }
}

/// A photo that is embedded in the program. `photos/README.md` has the credits.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Its file name.
    pub name: &'static str,
    bytes: &'static [u8],
}

macro_rules! samples {
    ($($name:literal),+) => {
        [$(Sample { name: $name, bytes: include_bytes!(concat!("../../photos/", $name)) }),+]
    };
}

/// The embedded photos. The first is the programs' default.
pub const SAMPLES: [Sample; 4] = samples!("cat.jpg", "astronaut.jpg", "coffee.jpg", "rocket.jpg");

impl Sample {
    /// Decodes the photo.
    ///
    /// # Errors
    /// As [`decode`].
    pub fn decode(&self) -> Result<RgbImage> {
        decode(Cursor::new(self.bytes))
    }
}

/// Decodes the file at `path`, whatever its extension, if it has at most `max_pixels`.
///
/// # Errors
/// If it cannot be read, and as [`decode`]. The message names the file.
pub fn open_at_most(path: &Path, max_pixels: u64) -> Result<RgbImage> {
    open_within(path, Limits::full_size(max_pixels))
}

/// [`open_at_most`], for a caller that will shrink the photo: a JPEG past [`MAX_PIXELS`] is decoded at an
/// eighth to a half of each side.
///
/// # Errors
/// As [`open_at_most`], but a JPEG may have [`MAX_JPEG_PIXELS`].
pub fn open_reduced(path: &Path) -> Result<RgbImage> {
    let (full, jpeg) = (MAX_PIXELS, MAX_JPEG_PIXELS);
    open_within(path, Limits { full, jpeg })
}

fn open_within(path: &Path, limits: Limits) -> Result<RgbImage> {
    let read = || decode_within(BufReader::new(File::open(path)?), limits);
    read().with_context(|| format!("cannot read {path:?}"))
}

/// Decodes a JPEG, PNG or WebP image of any colour type and depth, turns it as its EXIF data
/// says, and lays it on white if it is transparent. Of a JPEG with a gain map, a second view or a
/// video after it, this is the first image. A baseline JPEG may lack its end marker.
///
/// # Errors
/// If the data is none of those, is damaged, or has no pixels or more than [`MAX_PIXELS`].
pub fn decode(data: impl BufRead + Seek) -> Result<RgbImage> {
    decode_within(data, Limits::full_size(MAX_PIXELS))
}

fn decode_within(data: impl BufRead + Seek, limits: Limits) -> Result<RgbImage> {
    let reader = ImageReader::new(data).with_guessed_format()?;
    let (mut image, orientation) = match reader.format() {
        Some(ImageFormat::Jpeg) => decode_jpeg(reader.into_inner(), limits)?,
        Some(ImageFormat::Png | ImageFormat::WebP) => {
            let mut decoder = reader.into_decoder().map_err(flatten)?;
            count_pixels(&decoder, limits.full)?;
            let orientation = orientation(&mut decoder);
            let image = DynamicImage::from_decoder(decoder).map_err(flatten)?;
            (image, orientation)
        }
        _ => match heif_name(reader.into_inner().fill_buf()?) {
            Some(name) => bail!("it is {name} image, which is not supported: convert it to JPEG"),
            None => bail!("it is not a JPEG, PNG or WebP image"),
        },
    };
    image.apply_orientation(orientation);
    Ok(if image.color().has_alpha() {
        on_white(image)
    } else {
        image.into_rgb8()
    })
}

fn decode_jpeg(mut data: impl BufRead, limits: Limits) -> Result<(DynamicImage, Orientation)> {
    let mut bytes = Vec::new();
    data.read_to_end(&mut bytes)?;
    let jpeg = Jpeg::new(bytes)?;
    let mut decoder = JpegDecoder::new(Cursor::new(jpeg.bytes())).map_err(flatten)?;
    let pixels = count_pixels(&decoder, limits.jpeg)?;
    jpeg.check_whole()?;
    let orientation = orientation(&mut decoder);
    let image = if pixels > limits.full {
        // It holds a copy of the file.
        drop(decoder);
        jpeg.decode_reduced()?.into()
    } else {
        DynamicImage::from_decoder(decoder).map_err(flatten)?
    };
    Ok((image, orientation))
}

/// Refuses none, and more than `limit`.
fn count_pixels(decoder: &impl ImageDecoder, limit: u64) -> Result<u64> {
    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    ensure!(pixels > 0, "it has no pixels");
    ensure!(
        pixels <= limit,
        "{width}x{height} is past the limit of {limit} pixels"
    );
    Ok(pixels)
}

/// Damaged metadata is no reason to refuse good pixels.
fn orientation(decoder: &mut impl ImageDecoder) -> Orientation {
    decoder.orientation().unwrap_or(Orientation::NoTransforms)
}

/// Names the formats that phones write besides JPEG, by the brand in a file's first box.
fn heif_name(start: &[u8]) -> Option<&'static str> {
    match start.get(4..12)?.strip_prefix(b"ftyp")? {
        b"heic" | b"heix" | b"hevc" | b"hevx" => Some("a HEIC"),
        b"mif1" | b"msf1" => Some("a HEIF"),
        b"avif" | b"avis" => Some("an AVIF"),
        _ => None,
    }
}

/// An image error prints its cause and also returns it, so a chain would say everything twice.
fn flatten(error: image::ImageError) -> anyhow::Error {
    anyhow::Error::msg(error.to_string())
}

/// Dropping the alpha channel instead would reveal whatever colour its transparent pixels hold.
fn on_white(image: DynamicImage) -> RgbImage {
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|value| 255 - (((255 - value) * alpha + 127) / 255) as u8))
    })
}
