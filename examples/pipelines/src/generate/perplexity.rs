//! How well a model predicts a text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Tokens;
use crate::model::Models;

/// The tokens that are scored with one memory.
pub const WINDOW: usize = 512;

/// The rows of logits that exist at once. Each is as long as the vocabulary.
const ROWS: usize = 64;

/// Tokenizing takes over a hundred times this. WikiText-2's test set is 1.3 MB.
const MAX_BYTES: u64 = 16 << 20;

/// The text of the file at `path`, or of standard input for `-`, with line feeds for line ends.
pub fn read(path: &Path) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source)
            .take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "it is longer than {} MiB",
            MAX_BYTES >> 20
        );
        let text = String::from_utf8(bytes)
            .ok()
            .filter(|text| !text.contains('\0'));
        let text = text.context("it is not text in UTF-8, or in UTF-16 with a byte-order mark")?;
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub struct Score {
    /// The tokens that were scored.
    pub tokens: usize,
    pub perplexity: f64,
    /// That of the f32 model, with `--compare`.
    pub float: Option<f64>,
}

/// Scores each of `ids` but the first of each `window`. There must be one.
pub fn score(models: &mut Models<Tokens>, ids: &[u32], window: usize) -> Result<Score> {
    let tokens = ids.len() - ids.len().div_ceil(window);
    let style = ProgressStyle::with_template("scoring {wide_bar} {pos}/{len} tokens")?;
    let bar = ProgressBar::new(tokens as u64)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let (mut loss, mut float_loss) = (0.0, None);
    for window in ids.chunks(window) {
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
