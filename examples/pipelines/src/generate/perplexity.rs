//! How well a model predicts a text.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Tokens;
use super::corpus::Corpus;
use crate::model::Models;

/// The tokens that are scored with one memory.
pub const WINDOW: usize = 512;

/// The rows of logits that exist at once. Each is as long as the vocabulary.
const ROWS: usize = 64;

pub struct Score {
    /// The tokens that were scored.
    pub tokens: usize,
    pub perplexity: f64,
    /// That of the f32 model, with `--compare`.
    pub float: Option<f64>,
}

/// Scores each token but the first of each window. The `first` window has been taken from `corpus`
/// already, and has at least two tokens. It is as long as any other.
pub fn score(
    models: &mut Models<Tokens>,
    first: Vec<u32>,
    corpus: &mut Corpus<impl Fn(&str) -> Result<Vec<u32>>>,
) -> Result<Score> {
    let style = ProgressStyle::with_template("scoring {wide_bar} {pos} of about {len} tokens")?;
    let bar = ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let (mut tokens, mut loss, mut float_loss) = (0, 0.0, None);
    let (length, mut window) = (first.len(), first);
    while !window.is_empty() {
        bar.set_length(corpus.expected());
        for (part, targets) in window[1..].chunks(ROWS).enumerate() {
            let (start, rows) = (part * ROWS, targets.len());
            let (logits, float) = models.run(&Tokens {
                ids: window[start..][..rows].to_vec(),
                start,
                rows,
            })?;
            loss += surprise(&logits, targets);
            float_loss = float.map(|logits| float_loss.unwrap_or(0.0) + surprise(&logits, targets));
            bar.inc(rows as u64);
        }
        tokens += window.len() - 1;
        window = corpus.take(length)?;
    }
    let perplexity = |loss: f64| libm::exp(loss / tokens as f64);
    Ok(Score {
        tokens,
        perplexity: perplexity(loss),
        float: float_loss.map(perplexity),
    })
}

/// The sum of `-ln p` over `targets`, each with its row of `logits`.
fn surprise(logits: &[f32], targets: &[u32]) -> f64 {
    let of_one = |(row, &target): (&[f32], &u32)| {
        let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f64 = row
            .iter()
            .map(|logit| f64::from(libm::expf(logit - largest)))
            .sum();
        libm::log(total) - f64::from(row[target as usize] - largest)
    };
    logits
        .chunks(logits.len() / targets.len())
        .zip(targets)
        .map(of_one)
        .sum()
}
