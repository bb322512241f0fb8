//! The tests that each framework's embed program must pass. A test binary includes this module,
//! and names its program `PROGRAM`.

mod hub;
mod input;
mod model;
mod reference;
mod save;
pub mod settings;
pub mod tiny;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use tiny::Tiny;

pub const TEXTS: [&str; 4] = [
    "the cat sat",
    "a dog ran on the mat",
    "Rain",
    "the dog sat on a cat",
];

/// A scratch folder with the tiny model in `model`, where the program runs with no network.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self::with(&Tiny::new())
    }

    pub fn with(model: &Tiny) -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        model.write(&sandbox.path().join("model"));
        sandbox
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn command(&self, model: &str) -> Command {
        let mut command = Command::new(crate::PROGRAM);
        command.current_dir(self.path()).args(["--model", model]);
        command
            .env("HF_HOME", self.path())
            .env("HF_HUB_CACHE", self.path().join("cache"));
        command
            .env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
            .env("HF_HUB_OFFLINE", "1");
        command
    }

    /// Runs the tiny model.
    pub fn run(&self, args: &[&str]) -> Outcome {
        Outcome::of(self.command("model").args(args))
    }

    /// Runs `model` on [`TEXTS`], with `--json`.
    pub fn embed(&self, model: &str, args: &[&str]) -> Outcome {
        Outcome::of(self.command(model).arg("--json").args(args).args(TEXTS))
    }
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn quiet(self) -> Self {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        self
    }

    #[track_caller]
    fn assert_fails_with(&self, words: &str) {
        assert_eq!((self.status, &*self.stdout), (Some(1), ""), "{self:?}");
        assert_eq!(self.stderr.lines().count(), 1, "{self:?}");
        assert!(
            self.stderr.starts_with("error: ") && self.stderr.contains(words),
            "{self:?}"
        );
    }

    fn field<T: serde::de::DeserializeOwned>(&self, name: &str) -> Vec<T> {
        let records = self
            .stdout
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        records
            .map(|record| T::deserialize(record[name].clone()).unwrap())
            .collect()
    }

    fn inputs(&self) -> Vec<String> {
        self.field("input")
    }

    /// Floats are printed in the shortest form that reads back, so equal values mean equal bits.
    pub fn embeddings(&self) -> Vec<Vec<f64>> {
        self.field("embedding")
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[track_caller]
pub fn assert_close(a: &[f64], b: &[f64], tolerance: f64) {
    assert_eq!(a.len(), b.len());
    assert!(
        a.iter().zip(b).all(|(a, b)| (a - b).abs() < tolerance),
        "{a:?} is not {b:?}"
    );
}
