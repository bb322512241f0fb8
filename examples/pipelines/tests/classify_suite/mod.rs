//! The tests that each framework's classify program must pass. A test binary includes this module,
//! and names its program `PROGRAM`.

mod input;
mod model;
mod save;
mod settings;
pub mod tiny;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use image::{Rgb, RgbImage};
use serde::Deserialize;
use tempfile::TempDir;

use tiny::{Kind, SIDE, Tiny};

/// The number of photos in a sandbox's `photos`.
const PHOTOS: u64 = 4;

/// A scratch folder with `model` and `photos`, where the program runs with no network.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self::with(&Tiny::new(Kind::Basic))
    }

    pub fn with(model: &Tiny) -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        model.write(&sandbox.path("model"));
        for seed in 0..PHOTOS {
            sandbox.save(&format!("photos/{seed}.png"), &photo(seed));
        }
        sandbox
    }

    /// The place for the file `name`, whose folder is made.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn save(&self, name: &str, photo: &RgbImage) {
        photo.save(self.path(name)).unwrap();
    }

    /// Runs the program on the words of `line`.
    pub fn run(&self, line: &str) -> Outcome {
        let output = Command::new(crate::PROGRAM)
            .args(line.split_whitespace())
            .current_dir(self.0.path())
            .env("HF_HOME", self.0.path())
            .env("HF_HUB_CACHE", self.path("cache"))
            .env("HF_HUB_OFFLINE", "1")
            .output()
            .unwrap();
        Outcome {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// [`run`](Self::run) in int8 with `--json`, calibrated on `photos`, which is quick.
    fn classify(&self, line: &str) -> Outcome {
        self.run(&format!("--model model --calibrate photos --json {line}"))
    }
}

/// Noise around a colour, both from `seed`, of the size that the tiny models take.
pub fn photo(seed: u64) -> RgbImage {
    let mut rng = fastrand::Rng::with_seed(seed);
    let colour = [(); 3].map(|()| rng.u8(..160));
    let pixel = |_, _| Rgb(colour.map(|value| value + rng.u8(..96)));
    RgbImage::from_fn(SIDE as u32, SIDE as u32, pixel)
}

#[derive(Debug)]
pub struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    input: String,
    classes: Vec<usize>,
    scores: Vec<f64>,
}

impl Outcome {
    /// Asserts that the program succeeded with no warning.
    #[track_caller]
    pub fn quiet(self) -> Self {
        assert_eq!((self.status, self.stderr.as_str()), (Some(0), ""));
        self
    }

    /// Asserts that the program printed nothing but one line of error, which mentions `cause`.
    #[track_caller]
    fn refused(self, cause: &str) {
        assert_eq!(
            (self.status, self.stdout.as_str()),
            (Some(1), ""),
            "{self:?}"
        );
        assert_eq!(self.stderr.lines().count(), 1, "{self:?}");
        assert!(
            self.stderr.starts_with("error: ") && self.stderr.contains(cause),
            "{self:?}"
        );
    }

    fn answers(&self) -> Vec<Answer> {
        let lines = self.stdout.lines();
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn inputs(&self) -> Vec<String> {
        let answers = self.answers().into_iter();
        answers
            .map(|answer| answer.input.replace('\\', "/"))
            .collect()
    }
}
