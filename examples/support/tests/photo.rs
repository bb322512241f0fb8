//! Decoding of the kinds of photo that users have.

use std::io::Cursor;

use image::codecs::png::PngEncoder;
use image::{
    DynamicImage, ExtendedColorType, GrayImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, Rgb,
    RgbImage, Rgba, RgbaImage,
};
use quantlane_example_support::photo::{SAMPLES, decode};

fn encode(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn first_pixel(file: &[u8]) -> [u8; 3] {
    decode(Cursor::new(file)).unwrap().get_pixel(0, 0).0
}

#[test]
fn the_samples_decode() {
    let sizes = SAMPLES.map(|sample| sample.decode().unwrap().dimensions());
    assert_eq!(sizes, [(451, 300), (512, 512), (600, 400), (640, 427)]);
}

#[test]
fn grey_deep_and_transparent_images_become_rgb() {
    let grey = GrayImage::from_pixel(1, 1, Luma([128]));
    assert_eq!(first_pixel(&encode(grey, ImageFormat::Jpeg)), [128; 3]);
    let deep = ImageBuffer::from_pixel(1, 1, Rgb([0u16, 0x8080, 0xffff]));
    assert_eq!(first_pixel(&encode(deep, ImageFormat::Png)), [0, 128, 255]);
    for (alpha, expected) in [(0, [255; 3]), (51, [204, 224, 255]), (255, [0, 100, 255])] {
        let image = RgbaImage::from_pixel(1, 1, Rgba([0, 100, 255, alpha]));
        assert_eq!(first_pixel(&encode(image, ImageFormat::WebP)), expected);
    }
}

#[test]
fn cmyk_keeps_its_colour() {
    // Full magenta and yellow.
    let [red, green, blue] = first_pixel(include_bytes!("red-cmyk.jpg"));
    assert!(red > 250 && green < 5 && blue < 5, "{red} {green} {blue}");
}

#[test]
fn exif_orientation_is_applied() {
    // One entry: tag 0x112, a short, 6 (a quarter turn clockwise).
    let exif = b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut file = Vec::new();
    let mut encoder = PngEncoder::new(&mut file);
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    encoder
        .write_image(&[10, 20], 2, 1, ExtendedColorType::L8)
        .unwrap();
    let upright = RgbImage::from_vec(1, 2, vec![10, 10, 10, 20, 20, 20]).unwrap();
    assert_eq!(decode(Cursor::new(file)).unwrap(), upright);
}

#[test]
fn a_header_past_the_limit_is_refused() {
    let mut file = encode(GrayImage::new(1, 1), ImageFormat::Jpeg);
    // The frame header: its marker, length and precision, then the height and the width.
    let frame = file
        .windows(2)
        .position(|marker| marker == [0xff, 0xc0])
        .unwrap();
    file[frame + 5..][..4].copy_from_slice(&[60_000u16.to_be_bytes(); 2].concat());
    let error = decode(Cursor::new(file)).unwrap_err().to_string();
    assert_eq!(error, "60000x60000 is past the limit of 64000000 pixels");
}

#[test]
fn a_jpeg_may_run_on_but_not_stop_short() {
    let plain = encode(GrayImage::from_pixel(64, 64, Luma([7])), ImageFormat::Jpeg);
    // A metadata segment that holds an end marker, as one with a thumbnail does.
    let file = [&plain[..2], b"\xff\xe1\0\x04\xff\xd9", &plain[2..]].concat();
    assert_eq!(
        first_pixel(&[&file[..], b"\xff\xda video"].concat()),
        [7; 3]
    );
    for len in 3..file.len() {
        let error = decode(Cursor::new(&file[..len])).unwrap_err();
        assert_eq!(error.to_string(), "it is cut short", "{len} bytes");
    }
}
