//! Running a program in a scratch folder, and what to ask of its output.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixtures;

/// A scratch folder with a model in `model`, where a program runs with no network.
pub struct Sandbox {
    folder: TempDir,
    program: &'static str,
}

impl Sandbox {
    pub fn empty(program: &'static str) -> Self {
        let folder = TempDir::new().unwrap();
        Self { folder, program }
    }

    /// With the fixture `model`.
    pub fn new(program: &'static str, model: &str) -> Self {
        Self::edited(program, model, &json!({}))
    }

    pub fn edited(program: &'static str, model: &str, edits: &Value) -> Self {
        let sandbox = Self::empty(program);
        let mut edits = edits.clone();
        if (program, model) == (crate::EMBED, "roberta") {
            // The fixture is a reranker. Its encoder embeds, once the config claims no more.
            edits["config.json"]["architectures"] = json!(["RobertaModel"]);
        }
        fixtures::write(model, &edits, &sandbox.path("model"));
        sandbox
    }

    /// The place for the file `name`, whose folder is made.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// `flags` are split at spaces, and `texts` are not.
    pub fn run(&self, flags: &str, texts: &[&str]) -> Outcome {
        self.run_with(&[], flags, texts)
    }

    pub fn command(&self, flags: &str) -> Command {
        let mut command = Command::new(self.program);
        command
            .current_dir(self.path(""))
            .env("HF_HUB_CACHE", self.path("cache"))
            .env("HF_HOME", self.path(""))
            .env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
            .env("HF_HUB_OFFLINE", "1")
            .args(flags.split_whitespace());
        command
    }

    pub fn run_with(&self, settings: &[(&str, &str)], flags: &str, texts: &[&str]) -> Outcome {
        Outcome::of(
            self.command(flags)
                .envs(settings.iter().copied())
                .args(texts),
        )
    }

    /// Saves the model as `saved`. Each instruction set and number of threads must write that file,
    /// and print the same from it as from the checkpoint.
    pub fn assert_reproducible(&self, flags: &str, texts: &[&str]) {
        self.assert_reproducible_from("model", flags, texts);
    }

    /// The same, where `checkpoint` names the model and any flags that only a checkpoint takes.
    pub fn assert_reproducible_from(&self, checkpoint: &str, flags: &str, texts: &[&str]) {
        let first = self.run(
            &format!("--model {checkpoint} --save saved --json {flags}"),
            texts,
        );
        assert!(
            first.status == Some(0) && !first.stdout.is_empty(),
            "{first:?}"
        );
        for (isa, threads) in quantlane::Isa::available().zip(["1", "3"].iter().cycle()) {
            let isa = isa.to_string();
            let settings = [
                ("QUANTLANE_ISA", &*isa),
                ("RAYON_NUM_THREADS", threads),
                ("CANDLE_NUM_THREADS", threads),
            ];
            for model in [&*format!("{checkpoint} --save again"), "saved"] {
                let outcome =
                    self.run_with(&settings, &format!("--model {model} --json {flags}"), texts);
                assert_eq!(outcome, first, "{settings:?}");
            }
            assert!(self.read("again") == self.read("saved"), "{settings:?}");
        }
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts that the program succeeded with no warning.
    #[track_caller]
    pub fn quiet(self) -> Self {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        self
    }

    /// Asserts that the program printed nothing but one line of error, which has these `words`.
    #[track_caller]
    pub fn assert_fails_with(&self, words: &str) {
        assert_eq!((self.status, &*self.stdout), (Some(1), ""), "{self:?}");
        assert_eq!(self.stderr.lines().count(), 1, "{self:?}");
        let said = self.stderr.starts_with("error: ") && self.stderr.contains(words);
        assert!(said, "{self:?} lacks {words:?}");
    }

    /// Each line of JSON.
    pub fn records<T: DeserializeOwned>(&self) -> Vec<T> {
        let record = |line| serde_json::from_str(line).unwrap();
        self.stdout.lines().map(record).collect()
    }

    /// That field of each line, of a run that succeeded.
    #[track_caller]
    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Vec<T> {
        assert_eq!(self.status, Some(0), "{self:?}");
        let records = self.records::<Value>();
        records.iter().map(|record| read(&record[name])).collect()
    }

    /// The inputs that were answered, with `/` between the parts of a path.
    pub fn inputs(&self) -> Vec<String> {
        let input = |record: &Value| read::<String>(&record["input"]).replace('\\', "/");
        self.records().iter().map(input).collect()
    }
}

pub fn read<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value.clone()).unwrap()
}

/// Each case of the fixture `model`, with a sandbox that holds its form of the model.
pub fn cases(program: &'static str, model: &'static str) -> impl Iterator<Item = (Sandbox, Value)> {
    let cases: Vec<Value> = read(&fixtures::answers(model)["cases"]);
    assert!(!cases.is_empty());
    cases.into_iter().map(move |case| {
        println!("{model}: {}", case["name"]);
        (Sandbox::edited(program, model, &case["edits"]), case)
    })
}

/// The fixtures' query and texts. The last text is longer than any of the models takes.
pub fn texts() -> (String, Vec<String>) {
    let answers = fixtures::answers("reranker");
    (read(&answers["query"]), read(&answers["texts"]))
}

/// `tolerance` is a share of the largest expected value.
#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    let limit = tolerance
        * expected
            .iter()
            .fold(0.0, |most, value| value.abs().max(most));
    let close = found
        .iter()
        .zip(expected)
        .all(|(a, b)| (a - b).abs() <= limit);
    assert!(
        found.len() == expected.len() && close,
        "{found:?} is not {expected:?}"
    );
}

/// Each setting of `file` must stop the program with an error that names it.
pub fn assert_refuses(
    program: &'static str,
    model: &str,
    file: &str,
    settings: Value,
    texts: &[&str],
) {
    for (key, value) in settings.as_object().unwrap() {
        let sandbox = Sandbox::edited(program, model, &json!({ file: { key: value } }));
        // With no weights to find, the refusal is shown to come before any long work.
        for weights in ["model.safetensors", "model-00001-of-00002.safetensors"] {
            sandbox.write(&format!("model/{weights}"), "");
        }
        sandbox.run("--model model", texts).assert_fails_with(key);
    }
}
