//! The embed program.

mod hub;
mod input;
mod model;
mod reference;
mod roberta;
mod settings;
mod tiny;

use super::{Outcome, Sandbox};
use tiny::Tiny;

pub const TEXTS: [&str; 4] = [
    "the cat sat",
    "a dog ran on the mat",
    "Rain",
    "the dog sat on a cat",
];

impl Sandbox {
    pub fn bert() -> Self {
        Self::with_bert(&Tiny::new())
    }

    fn with_bert(model: &Tiny) -> Self {
        let sandbox = Self::empty(crate::EMBED);
        for (name, json) in &model.json {
            sandbox.write(&format!("model/{name}"), json.to_string());
        }
        sandbox.write(
            "model/model.safetensors",
            super::fixtures::checkpoint(&model.tensors),
        );
        sandbox
    }

    /// Runs `model` on [`TEXTS`], with `--json`.
    fn embed(&self, model: &str, args: &[&str]) -> Outcome {
        self.run("--json --model", &[&[model], args, &TEXTS].concat())
    }
}

impl Outcome {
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
