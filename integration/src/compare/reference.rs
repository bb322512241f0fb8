//! What a model's row is held to: the answer of ONNX Runtime's f32 graph, which shares no code
//! with ours.

use std::fmt;
use std::iter::zip;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::answer::{Answer, Tolerance};

pub struct Reference {
    pub expected: Answer,
    /// The answer of our f32 model, from which the int8 one was made.
    pub float: Answer,
    /// The least cosine between a contender's answer and the expected one.
    pub min_cosine: f64,
    /// Whether the answers are logits, so that a contender must also pick the expected class.
    pub classifies: bool,
}

/// How close a row's answers are to the reference.
#[derive(Serialize)]
pub struct Fidelity {
    /// The largest difference in any output of our f32 model.
    f32_difference: f64,
    cosine: f64,
    peer_cosine: f64,
}

impl Reference {
    pub fn check_float(&self, tolerance: Tolerance) -> Result<()> {
        self.float
            .check(&self.expected, tolerance)
            .context("our f32 model disagrees with ONNX Runtime's")
    }

    pub fn check(&self, answer: &Answer) -> Result<()> {
        let Answer { shape, values } = &self.expected;
        ensure!(
            answer.shape == *shape,
            "the shape is {:?}, not {shape:?}",
            answer.shape
        );
        let (cosine, least) = (self.cosine(answer), self.min_cosine);
        ensure!(cosine >= least, "the cosine is {cosine}, under {least}");
        if self.classifies {
            let (class, expected) = (best(&answer.values), best(values));
            ensure!(class == expected, "the class is {class}, not {expected}");
        }
        Ok(())
    }

    pub fn fidelity(&self, ours: &Answer, peer: &Answer) -> Fidelity {
        let pairs = zip(&self.float.values, &self.expected.values);
        Fidelity {
            f32_difference: pairs.map(|(a, b)| (a - b).abs()).fold(0.0, f64::max),
            cosine: self.cosine(ours),
            peer_cosine: self.cosine(peer),
        }
    }

    fn cosine(&self, answer: &Answer) -> f64 {
        let dot = |a: &[f64], b: &[f64]| zip(a, b).map(|(a, b)| a * b).sum::<f64>();
        let (a, b) = (&answer.values, &self.expected.values);
        dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
    }
}

fn best(logits: &[f64]) -> usize {
    let classes = 0..logits.len();
    classes
        .max_by(|&a, &b| logits[a].total_cmp(&logits[b]))
        .unwrap_or_default()
}

impl fmt::Display for Fidelity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "against ONNX Runtime's f32: our f32 differs by at most {:.1e}; \
             our int8 has cosine {:.5}, the peer {:.5}",
            self.f32_difference, self.cosine, self.peer_cosine
        )
    }
}
