//! The tests of each framework's programs on ViT, RoBERTa and a reranker, against the answers of
//! transformers. A test binary includes this module, and names its programs `CLASSIFY`, `EMBED` and
//! `RERANK`.

#[expect(dead_code, reason = "each suite uses a part")]
#[path = "../fixtures/mod.rs"]
pub mod fixtures;
pub mod released;
mod rerank;
mod roberta;
pub mod save;
mod status;
mod vit;

use std::path::PathBuf;
use std::process::Command;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A scratch folder with a fixture in `model`, where a program runs with no network.
pub struct Sandbox {
    folder: TempDir,
    program: &'static str,
}

impl Sandbox {
    pub fn new(program: &'static str, model: &str) -> Self {
        Self::edited(program, model, &json!({}))
    }

    pub fn edited(program: &'static str, model: &str, edits: &Value) -> Self {
        let sandbox = Self {
            folder: TempDir::new().unwrap(),
            program,
        };
        let mut edits = edits.clone();
        if (program, model) == (crate::EMBED, "roberta") {
            // The fixture is a reranker. Its encoder embeds, once the config claims no more.
            edits["config.json"]["architectures"] = json!(["RobertaModel"]);
        }
        fixtures::write(model, &edits, &sandbox.path("model"));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `flags` are split at spaces, and `texts` are not.
    pub fn run(&self, flags: &str, texts: &[&str]) -> Outcome {
        self.run_with(&[], flags, texts)
    }

    fn command(&self, flags: &str) -> Command {
        let mut command = Command::new(self.program);
        command
            .current_dir(self.path(""))
            .env("HF_HUB_CACHE", self.path("cache"))
            .env("HF_HUB_OFFLINE", "1")
            .args(flags.split_whitespace());
        command
    }

    pub fn run_with(&self, settings: &[(&str, &str)], flags: &str, texts: &[&str]) -> Outcome {
        let output = self
            .command(flags)
            .envs(settings.iter().copied())
            .args(texts)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Saves the model as `saved`. Each instruction set and number of threads must write that file,
    /// and print the same from it as from the checkpoint.
    pub fn assert_reproducible(&self, flags: &str, texts: &[&str]) {
        let first = self.run(&format!("--model model --save saved --json {flags}"), texts);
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
            for model in ["model --save again", "saved"] {
                let outcome =
                    self.run_with(&settings, &format!("--model {model} --json {flags}"), texts);
                assert_eq!(outcome, first, "{settings:?}");
            }
            assert!(self.read("again") == self.read("saved"), "{settings:?}");
        }
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// That field of each line, of a run that succeeded.
    #[track_caller]
    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Vec<T> {
        assert_eq!(self.status, Some(0), "{self:?}");
        let field = |line| read(&serde_json::from_str::<Value>(line).unwrap()[name]);
        self.stdout.lines().map(field).collect()
    }

    #[track_caller]
    pub fn assert_fails_with(&self, words: &str) {
        assert_eq!((self.status, &*self.stdout), (Some(1), ""), "{self:?}");
        assert!(
            self.stderr.lines().count() == 1 && self.stderr.contains(words),
            "{self:?} lacks {words:?}"
        );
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
fn texts() -> (String, Vec<String>) {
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
            std::fs::write(sandbox.path("model").join(weights), "").unwrap();
        }
        sandbox.run("--model model", texts).assert_fails_with(key);
    }
}
