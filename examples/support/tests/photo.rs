//! Decoding of the kinds of photo that users have.

mod flat_jpeg;

use std::fs;
use std::io::Cursor;

use image::codecs::png::PngEncoder;
use image::{
    DynamicImage, ExtendedColorType, GrayImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, Rgb,
    RgbImage, Rgba, RgbaImage,
};
use quantlane_example_support::photo::{SAMPLES, decode, open_reduced};

use flat_jpeg::flat_jpeg;

/// One entry: tag 0x112, a short, 6 (a quarter turn clockwise).
const TURNED: &[u8] = b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";

/// The embedded cat at 48x32: in one scan, with restart markers, and in ten scans.
const CATS: [&[u8]; 3] = [
    include_bytes!("cat-baseline.jpg"),
    include_bytes!("cat-restarts.jpg"),
    include_bytes!("cat-progressive.jpg"),
];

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
    let mut file = Vec::new();
    let mut encoder = PngEncoder::new(&mut file);
    encoder.set_exif_metadata(TURNED.to_vec()).unwrap();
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
    for len in 3..file.len() - 2 {
        let error = decode(Cursor::new(&file[..len])).unwrap_err();
        assert_eq!(error.to_string(), "it is cut short", "{len} bytes");
    }
}

/// `jpeg`, with a segment of metadata at its start.
fn with_segment(jpeg: &[u8], marker: u8, content: &[u8]) -> Vec<u8> {
    let length = u16::try_from(content.len() + 2).unwrap().to_be_bytes();
    [&jpeg[..2], &[0xff, marker], &length, content, &jpeg[2..]].concat()
}

#[test]
fn a_progressive_jpeg_may_lack_nothing() {
    for file in [CATS[2], include_bytes!("cat-progressive-restarts.jpg")] {
        assert_eq!(decode(Cursor::new(file)).unwrap().dimensions(), (48, 32));
        for len in 3..file.len() {
            let error = decode(Cursor::new(&file[..len])).unwrap_err();
            assert_eq!(error.to_string(), "it is cut short", "{len} bytes");
        }
    }
}

#[test]
fn a_baseline_jpeg_may_lack_its_end_marker_but_none_of_its_data() {
    for (kind, file) in CATS[..2].iter().enumerate() {
        let whole = decode(Cursor::new(file)).unwrap();
        for lost in [1, 2] {
            let photo = decode(Cursor::new(&file[..file.len() - lost])).unwrap();
            assert!(photo == whole, "kind {kind} without {lost} bytes");
        }
        let accepted = (3..file.len() - 2).filter(|&len| decode(Cursor::new(&file[..len])).is_ok());
        assert_eq!(
            accepted.collect::<Vec<_>>(),
            [0; 0],
            "kind {kind} of {}",
            file.len()
        );
    }
}

#[test]
fn what_a_phone_appends_to_a_photo_is_ignored() {
    let gain_map = encode(GrayImage::new(8, 8), ImageFormat::Jpeg);
    let video = b"\0\0\0\x18ftypmp42\xff\xda\xff\xff\xff\xc0 MotionPhoto_Data SEFT";
    for file in CATS {
        let whole = decode(Cursor::new(file)).unwrap();
        // The index of a multi-picture file, with no entries.
        let indexed = with_segment(file, 0xe2, b"MPF\0MM\0\x2a\0\0\0\x08\0\0\0\0\0\0");
        for trailer in [&gain_map[..], video, &gain_map[..50], &[0; 100]] {
            assert!(decode(Cursor::new([&indexed, trailer].concat())).unwrap() == whole);
        }
    }
}

#[test]
fn a_phones_largest_photos_are_reduced_and_turned() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("photo");
    let open = |file: &[u8]| {
        fs::write(&path, file).unwrap();
        open_reduced(&path)
    };
    let exif = [b"Exif\0\0", TURNED].concat();
    let photo = open(&with_segment(&flat_jpeg(16384, 12288), 0xe1, &exif)).unwrap();
    assert_eq!(photo.dimensions(), (1536, 2048));
    assert!(photo.iter().all(|&value| value == 128));

    let panorama = open(&flat_jpeg(20000, 3600)).unwrap();
    assert_eq!(panorama.dimensions(), (5000, 900));
    assert_eq!(open(CATS[0]).unwrap().dimensions(), (48, 32));

    let error = open(&flat_jpeg(20000, 12600)).unwrap_err();
    assert_eq!(
        error.root_cause().to_string(),
        "20000x12600 is past the limit of 250000000 pixels"
    );
}

#[test]
fn a_phones_other_formats_are_named() {
    for (brand, name) in [("heic", "a HEIC"), ("mif1", "a HEIF"), ("avif", "an AVIF")] {
        let error = decode(Cursor::new(format!("\0\0\0\x18ftyp{brand}\0\0\0\0"))).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("it is {name} image, which is not supported: convert it to JPEG")
        );
    }
}
