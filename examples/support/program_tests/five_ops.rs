//! The tests of both `five-ops` programs. Each includes this file and names its `PROGRAM`.

#[path = "../tests/flat_jpeg/mod.rs"]
mod flat_jpeg;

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
    let line = error(program().env("QUANTLANE_ISA", "abacus"));
    assert!(line.starts_with("error: QUANTLANE_ISA") && line.contains("abacus"));
}

/// A scratch folder with the one-pixel photo `dot.png`.
fn with_dot() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    RgbImage::new(1, 1)
        .save(folder.path().join("dot.png"))
        .unwrap();
    folder
}

#[test]
fn save_overwrites_only_results_or_an_empty_file_unless_forced() {
    let folder = with_dot();
    let path = |name: &str| folder.path().join(name);
    let save = |name: &str| {
        let mut command = program();
        command
            .current_dir(&folder)
            .args(["dot.png", "--save", name]);
        command
    };
    let tensor = safetensors::tensor::TensorView::new(Dtype::U8, vec![1], &[7]).unwrap();
    let checkpoint = safetensors::serialize([("relu", tensor)], None).unwrap();
    fs::write(path("checkpoint"), checkpoint).unwrap();
    for name in ["dot.png", "checkpoint"] {
        let before = fs::read(path(name)).unwrap();
        assert!(error(&mut save(name)).contains("--force"));
        assert!(save(name).output().unwrap().stdout.is_empty());
        assert_eq!(fs::read(path(name)).unwrap(), before);
    }
    assert!(error(save(".").arg("--force")).contains("not a regular file"));

    fs::write(path("results"), "").unwrap();
    table(&mut save("results"));
    table(&mut save("results"));
    table(save("checkpoint").arg("--force"));
    let [forced, results] = ["checkpoint", "results"].map(|name| fs::read(path(name)).unwrap());
    assert_eq!(forced, results);

    let mut permissions = fs::metadata(path("results")).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(path("results"), permissions).unwrap();
    assert!(error(&mut save("results")).contains("read-only"));
}

#[cfg(unix)]
#[test]
fn a_save_that_fails_half_way_leaves_the_old_file_and_no_other() {
    let folder = with_dot();
    let arguments = ["dot.png", "--save", "results"];
    table(program().current_dir(&folder).args(arguments));
    let before = fs::read(folder.path().join("results")).unwrap();
    RgbImage::new(32, 32)
        .save(folder.path().join("dot.png"))
        .unwrap();

    // A write past the limit fails as it would on a full disk.
    let limited = r#"trap "" XFSZ; ulimit -f 4; exec "$0" "$@""#;
    let mut shell = Command::new("sh");
    shell.args(["-c", limited, super::PROGRAM]).args(arguments);
    let line = error(shell.current_dir(&folder));
    assert!(line.contains("cannot write"), "{line}");
    assert_eq!(line.matches("results").count(), 1, "{line}");
    assert_eq!(fs::read(folder.path().join("results")).unwrap(), before);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[cfg(unix)]
#[test]
fn a_save_follows_a_link_and_keeps_the_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = with_dot();
    let (link, results) = (folder.path().join("link"), folder.path().join("results"));
    let save = || {
        table(
            program()
                .current_dir(&folder)
                .args(["dot.png", "--save", "link"]),
        )
    };
    symlink("results", &link).unwrap();
    save();
    fs::set_permissions(&results, fs::Permissions::from_mode(0o640)).unwrap();
    save();
    assert!(link.is_symlink());
    assert_eq!(
        results.metadata().unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn a_large_photo_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let photo = folder.path().join("large.jpg");
    fs::write(&photo, flat_jpeg::flat_jpeg(4001, 4000)).unwrap();
    let line = error(program().arg(photo));
    assert!(line.contains("past the limit of 16000000 pixels"), "{line}");
}

#[cfg(unix)]
#[test]
fn control_characters_in_names_are_escaped() {
    let folder = with_dot();
    fs::rename(folder.path().join("dot.png"), folder.path().join("a\n\x1b")).unwrap();
    let text = table(
        program()
            .current_dir(&folder)
            .args(["a\n\x1b", "--save", "b\r"]),
    );
    assert!(text.contains(r"Photo: a\n\u{1b}, 1x1"), "{text}");
    assert!(text.contains(r"Saved the results to b\r"), "{text}");
}

/// Releases 1e06e1a and 6d1ddeb saved these results, from this photo. Neither file may ever be made
/// anew.
#[test]
fn released_results_are_the_same_and_may_be_replaced() {
    let (folder, released) = (
        tempfile::tempdir().unwrap(),
        include_bytes!("released.safetensors"),
    );
    let (photo, saved) = (
        folder.path().join("photo.png"),
        folder.path().join("results"),
    );
    fs::write(&photo, include_bytes!("released.png")).unwrap();
    fs::write(&saved, released).unwrap();
    let text = table(program().arg(&photo).arg("--save").arg(&saved));
    assert!(text.contains("Saved the results"), "{text}");
    assert_eq!(fs::read(saved).unwrap(), released);
}
