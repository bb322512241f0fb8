//! Photos as upright 8-bit RGB, from a file or from the embedded samples.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};

/// The most pixels that a photo may have. A small file can claim any size, so this is checked
/// against its header.
pub const MAX_PIXELS: u64 = 64_000_000;

/// A photo that is embedded in the program. `photos/README.md` has the credits.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Its file name.
    pub name: &'static str,
    bytes: &'static [u8],
}

macro_rules! samples {
    ($($name:literal),+) => {
        [$(Sample { name: $name, bytes: include_bytes!(concat!("../photos/", $name)) }),+]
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

/// Decodes the file at `path`, whatever its extension.
///
/// # Errors
/// If it cannot be read, and as [`decode`]. The message names the file.
pub fn open(path: &Path) -> Result<RgbImage> {
    let read = || decode(BufReader::new(File::open(path)?));
    read().with_context(|| format!("cannot read {path:?}"))
}

/// Decodes a JPEG, PNG or WebP image of any colour type and depth, turns it as its EXIF data
/// says, and lays it on white if it is transparent.
///
/// # Errors
/// If the data is none of those, is damaged, or has no pixels or more than [`MAX_PIXELS`].
pub fn decode(data: impl BufRead + Seek) -> Result<RgbImage> {
    let mut reader = ImageReader::new(data).with_guessed_format()?;
    let Some(ImageFormat::Jpeg | ImageFormat::Png | ImageFormat::WebP) = reader.format() else {
        bail!("it is not a JPEG, PNG or WebP image");
    };
    if reader.format() == Some(ImageFormat::Jpeg) {
        let mut data = reader.into_inner();
        check_jpeg_is_whole(&mut data)?;
        reader = ImageReader::with_format(data, ImageFormat::Jpeg);
    }
    let mut decoder = reader.into_decoder().map_err(flatten)?;
    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    ensure!(pixels > 0, "it has no pixels");
    ensure!(
        pixels <= MAX_PIXELS,
        "{width}x{height} is past the limit of {MAX_PIXELS} pixels"
    );
    // Damaged metadata is no reason to refuse good pixels.
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder).map_err(flatten)?;
    image.apply_orientation(orientation);
    Ok(if image.color().has_alpha() {
        on_white(image)
    } else {
        image.into_rgb8()
    })
}

/// The JPEG decoder paints the missing part of a file grey, and says nothing. So this looks for the
/// marker that ends the image, and then goes back to where it began.
fn check_jpeg_is_whole(data: &mut (impl BufRead + Seek)) -> Result<()> {
    const END_OF_IMAGE: u8 = 0xd9;
    let start = data.stream_position()?;
    loop {
        data.skip_until(0xff)?;
        match data.fill_buf()?.first() {
            None => bail!("it is cut short"),
            Some(&END_OF_IMAGE) => break,
            // Tables and metadata may hold any bytes, even a thumbnail with an end of its own.
            Some(0xc0..=0xcf | 0xda..=0xfe) => {
                let mut header = [0; 3];
                data.read_exact(&mut header).context("it is cut short")?;
                let length = u16::from_be_bytes([header[1], header[2]]);
                data.seek_relative(length.saturating_sub(2).into())?;
            }
            Some(_) => {}
        }
    }
    data.seek(SeekFrom::Start(start))?;
    Ok(())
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
