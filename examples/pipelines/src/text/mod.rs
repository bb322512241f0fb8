//! What the programs that read text share.

pub mod input;
mod lines;
pub mod named_tokens;
pub mod ranking;
pub mod tally;
mod tokenizer_class;
pub mod tokenizer_config;

use anyhow::{Context, Error, Result};
use tokenizers::Tokenizer;

/// Prose, dialogue, sums, code and lists. It only has to show which channels run large, and where their mean lies.
pub(crate) const CALIBRATION: &str = include_str!("calibration.txt");

/// The tokenizer of a `tokenizer.json`. A file may ask for padding and cutting, which transformers
/// overrides too.
pub fn tokenizer(json: &str, split_special_tokens: bool) -> Result<Tokenizer> {
    let mut tokenizer = Tokenizer::from_bytes(json)
        .map_err(Error::from_boxed)
        .context("cannot read the tokenizer")?;
    tokenizer
        .with_padding(None)
        .with_truncation(None)
        .map_err(Error::from_boxed)?;
    tokenizer.set_encode_special_tokens(split_special_tokens);
    Ok(tokenizer)
}
