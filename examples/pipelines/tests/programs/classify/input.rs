//! Photos and folders as people have them.

#[path = "../../../../support/tests/flat_jpeg/mod.rs"]
mod flat_jpeg;

use std::fs;

use image::{DynamicImage, Rgb, RgbImage};

use super::{Sandbox, photo};

#[test]
fn arguments_keep_their_order_and_folders_are_sorted() {
    let sandbox = Sandbox::resnet();
    for name in [
        "b.JPG",
        "c.webp",
        "a/z.jpeg",
        "a/y.PNG",
        ".thumbnails/x.png",
    ] {
        sandbox.save(&format!("album/{name}"), &photo(0));
    }
    for name in ["notes.txt", "._b.JPG"] {
        sandbox.write(&format!("album/{name}"), "no photo");
    }
    fs::copy(sandbox.path("photos/0.png"), sandbox.path("bare")).unwrap();
    assert_eq!(
        sandbox.classify("bare album photos/1.png").quiet().inputs(),
        [
            "bare",
            "album/a/y.PNG",
            "album/a/z.jpeg",
            "album/b.JPG",
            "album/c.webp",
            "photos/1.png"
        ]
    );
}

#[test]
fn bad_inputs_are_named_and_the_rest_go_on() {
    let sandbox = Sandbox::resnet();
    for name in ["cut.png", "cut.jpg", "cut.webp"] {
        let name = format!("mixed/{name}");
        sandbox.save(&name, &photo(0));
        let bytes = sandbox.read(&name);
        sandbox.write(&name, &bytes[..bytes.len() * 3 / 4]);
    }
    sandbox.write("mixed/empty.jpg", "");
    sandbox.write("mixed/phone.HEIC", "\0\0\0\x18ftypheic");
    sandbox.save("mixed/whole.png", &photo(0));
    fs::create_dir(sandbox.path("vacant")).unwrap();

    let outcome = sandbox.classify("missing.jpg mixed vacant photos/1.png");
    assert_eq!(outcome.inputs(), ["mixed/whole.png", "photos/1.png"]);
    assert_eq!(outcome.status, Some(1));
    let causes = [
        "missing.jpg",
        "cut.jpg",
        "cut.png",
        "cut.webp",
        "empty.jpg",
        "phone.HEIC\": it is a HEIC image",
        "vacant",
        "7 inputs were skipped",
    ];
    assert_eq!(outcome.stderr.lines().count(), causes.len(), "{outcome:?}");
    for (line, cause) in outcome.stderr.lines().zip(causes) {
        assert!(line.contains(cause), "{outcome:?}");
    }

    let outcome = sandbox.line("--model model --calibrate mixed --json photos/1.png");
    assert_eq!((outcome.status, outcome.answers().len()), (Some(1), 1));
    let outcome = sandbox.line("--model model --calibrate vacant");
    assert_eq!(outcome.status, Some(1));
    assert!(
        outcome.stderr.contains("no photo to calibrate on"),
        "{outcome:?}"
    );
}

#[test]
fn only_the_middle_counts_whatever_the_shape_and_colour_type() {
    let sandbox = Sandbox::resnet();
    let grey = Rgb([90; 3]);
    let dot = DynamicImage::from(RgbImage::from_pixel(1, 1, grey));
    dot.save(sandbox.path("same/dot.png")).unwrap();
    dot.to_luma16().save(sandbox.path("same/deep.png")).unwrap();
    dot.to_rgba8()
        .save(sandbox.path("same/alpha.webp"))
        .unwrap();
    // Resized whole, a strip would take some 5 GB.
    let length = 1_000_000_u32;
    let shade = |at: u32| {
        if at.abs_diff(length / 2) < 4 {
            grey
        } else {
            Rgb([255, 0, 0])
        }
    };
    sandbox.save(
        "same/wide.png",
        &RgbImage::from_fn(length, 1, |x, _| shade(x)),
    );
    sandbox.save(
        "same/tall.png",
        &RgbImage::from_fn(1, length, |_, y| shade(y)),
    );

    let answers = sandbox.classify("photos/0.png same").quiet().answers();
    let [other, same @ ..] = &answers[..] else {
        panic!("no answers")
    };
    assert_eq!(same.len(), 5);
    assert_ne!(same[0].scores, other.scores);
    for answer in same {
        assert_eq!(answer.scores, same[0].scores, "{}", answer.input);
    }
}

#[test]
fn a_large_jpeg_and_one_without_its_end_marker_are_classified() {
    let sandbox = Sandbox::resnet();
    let small = flat_jpeg::flat_jpeg(64, 48);
    sandbox.write("phone/a.jpg", &small);
    sandbox.write("phone/b.MPO", &small[..small.len() - 2]);
    sandbox.write("phone/c.JPG", flat_jpeg::flat_jpeg(9248, 6936));
    let answers = sandbox.classify("phone").quiet().answers();
    assert_eq!(answers.len(), 3);
    for answer in &answers {
        assert_eq!(answer.scores, answers[0].scores, "{}", answer.input);
    }
}

#[test]
fn calibrating_on_flat_photos_alone_gives_a_warning() {
    let sandbox = Sandbox::resnet();
    let calibrate = || sandbox.line("--model model --calibrate flat photos/0.png");
    let dark_noise = RgbImage::from_fn(64, 64, |x, y| Rgb([((x * 7 + y * 3) % 9) as u8; 3]));
    for (name, flat) in [
        ("grey", RgbImage::from_pixel(64, 64, Rgb([128; 3]))),
        ("red", RgbImage::from_pixel(64, 64, Rgb([255, 0, 0]))),
        ("dark", dark_noise),
    ] {
        sandbox.save(&format!("flat/{name}.png"), &flat);
        let outcome = calibrate();
        assert_eq!(outcome.status, Some(0), "{outcome:?}");
        let warning = "warning: every photo in \"flat\" is nearly flat";
        assert!(outcome.stderr.starts_with(warning), "{outcome:?}");
    }
    sandbox.save("flat/photo.png", &photo(0));
    calibrate().quiet();
}

#[cfg(unix)]
#[test]
fn control_characters_in_names_are_escaped() {
    let sandbox = Sandbox::resnet();
    sandbox.save("odd/a\n\x1b[2J.png", &photo(0));
    std::os::unix::fs::symlink("nowhere", sandbox.path("odd/b\n\x07")).unwrap();
    let outcome = sandbox.line("--model model --calibrate photos odd");
    assert_eq!(outcome.stdout.lines().next(), Some(r"odd/a\n\u{1b}[2J.png"));
    assert!(outcome.stderr.contains(r"odd/b\n\u{7}"), "{outcome:?}");
    assert_eq!(sandbox.classify("odd").inputs(), ["odd/a\n\x1b[2J.png"]);
}
