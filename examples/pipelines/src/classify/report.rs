//! From logits to what is printed.

use std::io::Write;

use anyhow::{Result, ensure};
use quantlane_example_support::printable;
use serde::Serialize;

use super::card::{Card, Scoring};

const SHOWN: usize = 5;

/// One photo's best classes, best first, and their scores.
#[derive(Serialize)]
pub(super) struct Answer<'a> {
    input: &'a str,
    classes: Vec<usize>,
    scores: Vec<f32>,
}

impl<'a> Answer<'a> {
    pub(super) fn new(input: &'a str, logits: &[f32], scoring: Scoring) -> Result<Self> {
        ensure!(!logits.is_empty(), "the model has no classes");
        let mut classes: Vec<_> = (0..logits.len()).collect();
        classes.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        classes.truncate(SHOWN);
        let odds = |class: usize| f64::from(logits[class] - logits[classes[0]]).exp();
        let total: f64 = (0..logits.len()).map(odds).sum();
        let scores = classes.iter().map(|&class| match scoring {
            Scoring::Regression => logits[class],
            Scoring::SingleLabelClassification if logits.len() > 1 => (odds(class) / total) as f32,
            _ => (1.0 / (1.0 + libm::exp(-f64::from(logits[class])))) as f32,
        });
        Ok(Self {
            input,
            scores: scores.collect(),
            classes,
        })
    }

    pub(super) fn best(&self) -> usize {
        self.classes[0]
    }

    pub(super) fn write_json(&self, mut out: impl Write) -> Result<()> {
        Ok(writeln!(out, "{}", serde_json::to_string(self)?)?)
    }

    pub(super) fn write_text(&self, mut out: impl Write, card: &Card) -> Result<()> {
        writeln!(out, "{}", printable(self.input))?;
        for (&class, score) in self.classes.iter().zip(&self.scores) {
            let name = printable(card.name(class));
            match card.scoring {
                Scoring::Regression => writeln!(out, "{score:8.4}  {name}")?,
                _ => writeln!(out, "{:7.2}%  {name}", score * 100.0)?,
            }
        }
        Ok(())
    }
}
