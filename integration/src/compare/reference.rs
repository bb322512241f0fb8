//! What a model's row is held to: the answer of ONNX Runtime or llama.cpp in f32, which share no
//! code with us.

use std::fmt;
use std::iter::zip;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::compare::answer::{Answer, Tolerance};

/// Rounding to 8 bits may swap two classes whose logits are closer than this.
const NEAR_TIE: f64 = 1.0;

pub struct Reference {
    pub expected: Answer,
    /// The answer of our f32 model, from which the int8 one was made.
    pub float: Answer,
    /// The least cosine between a contender's answer and the expected one.
    pub min_cosine: f64,
    /// Whether the answers are logits, so that we must also pick the expected class, or
    /// one that nearly ties with it.
    pub classifies: bool,
}

/// How close a row's answers are to the reference. A batch's cosine is that of its worst item.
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
            .context("our f32 model disagrees with the reference")
    }

    /// A peer may pick another class, as one whose sums saturate does. Its error is reported.
    pub fn check(&self, answer: &Answer, ours: bool) -> Result<()> {
        let shape = &self.expected.shape;
        ensure!(
            answer.shape == *shape,
            "the shape is {:?}, not {shape:?}",
            answer.shape
        );
        for (item, (values, expected)) in self.items(answer).enumerate() {
            let (cosine, least) = (cosine(values, expected), self.min_cosine);
            ensure!(
                cosine >= least,
                "the cosine of item {item} is {cosine}, under {least}"
            );
            if self.classifies && ours {
                let (class, first) = (best(values), best(expected));
                ensure!(
                    expected[first] - expected[class] < NEAR_TIE,
                    "the class of item {item} is {class}, not {first}"
                );
            }
        }
        Ok(())
    }

    pub fn fidelity(&self, ours: &Answer, peer: &Answer) -> Fidelity {
        let pairs = zip(&self.float.values, &self.expected.values);
        Fidelity {
            f32_difference: pairs.map(|(a, b)| (a - b).abs()).fold(0.0, f64::max),
            cosine: self.lowest_cosine(ours),
            peer_cosine: self.lowest_cosine(peer),
        }
    }

    fn lowest_cosine(&self, answer: &Answer) -> f64 {
        let cosines = self.items(answer).map(|(a, b)| cosine(a, b));
        cosines.fold(f64::INFINITY, f64::min)
    }

    /// The values for each item of the batch, beside the expected ones.
    fn items<'a>(&'a self, answer: &'a Answer) -> impl Iterator<Item = (&'a [f64], &'a [f64])> {
        let len = self.expected.shape[1..].iter().product();
        zip(answer.values.chunks(len), self.expected.values.chunks(len))
    }
}

fn cosine(a: &[f64], b: &[f64]) -> f64 {
    let dot = |a: &[f64], b: &[f64]| zip(a, b).map(|(a, b)| a * b).sum::<f64>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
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
            "against an outside f32 model: our f32 differs by at most {:.1e}; \
             our int8 has cosine {:.5}, the peer {:.5}",
            self.f32_difference, self.cosine, self.peer_cosine
        )
    }
}
