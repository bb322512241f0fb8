//! The tests of both `five-ops` programs. Each includes this file and names its `PROGRAM`.

use std::fs;
use std::process::Command;

use image::{ImageFormat, Rgb, RgbImage};
use safetensors::{Dtype, SafeTensors};

const OPERATIONS: [&str; 6] = [
    "relu",
    "leaky_relu",
    "widening_sub",
    "quantized_add",
    "scatter",
    "interleave_4x4",
];

fn program() -> Command {
    Command::new(super::PROGRAM)
}

/// The output of a run in which every operation agrees.
fn table(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    for name in OPERATIONS {
        let row = text
            .lines()
            .find(|line| line.starts_with(name))
            .expect(name);
        assert!(
            row.contains("exact") || row.contains("within 1 code"),
            "{row}"
        );
    }
    text
}

/// The one line that a failed run prints.
fn error(command: &mut Command) -> String {
    let output = command.env("RUST_BACKTRACE", "1").output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(
        text.starts_with("error: ") && text.lines().count() == 1,
        "{text}"
    );
    text
}

#[test]
fn the_default_run_agrees() {
    let text = table(&mut program());
    assert!(
        text.contains("Instruction set: ") && text.contains("[3, 300, 451]"),
        "{text}"
    );
}

#[test]
fn a_one_pixel_photo_is_saved() {
    let folder = tempfile::tempdir().unwrap();
    // The content decides the format, not the extension.
    let (photo, saved) = (folder.path().join("dot.jpg"), folder.path().join("results"));
    let dot = RgbImage::from_pixel(1, 1, Rgb([0, 128, 255]));
    dot.save_with_format(&photo, ImageFormat::Png).unwrap();
    table(program().arg(&photo).arg("--save").arg(&saved));

    let file = fs::read(saved).unwrap();
    let results = SafeTensors::deserialize(&file).unwrap();
    assert_eq!(results.len(), OPERATIONS.len());
    let packed = results.tensor("interleave_4x4").unwrap();
    assert_eq!(
        (packed.dtype(), packed.shape()),
        (Dtype::U8, &[3, 1, 4][..])
    );
    assert_eq!(packed.data(), [0, 0, 0, 0, 128, 0, 0, 0, 255, 0, 0, 0]);
    let difference = [i16::MAX, 128, 255 - i16::MAX]
        .map(i16::to_le_bytes)
        .concat();
    assert_eq!(results.tensor("widening_sub").unwrap().data(), difference);

    let nowhere = folder.path().join("missing/results");
    assert!(error(program().arg(&photo).arg("--save").arg(nowhere)).contains("cannot write"));
}

#[test]
fn a_missing_or_unreadable_photo_is_one_line() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("folder")).unwrap();
    let files = [
        ("empty", &b""[..]),
        ("text", b"no photo"),
        ("cut", b"\x89PNG\r\n\x1a\n\0\0"),
    ];
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    for name in ["missing", "folder", "empty", "text", "cut"] {
        let line = error(program().arg(folder.path().join(name)));
        assert!(
            line.contains("cannot read") && line.contains(name),
            "{line}"
        );
    }
}

#[test]
fn an_unknown_instruction_set_is_one_line() {
    assert!(error(program().env("QUANTLANE_ISA", "abacus")).contains("abacus"));
}
