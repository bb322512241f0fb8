//! From text to token ids, cut to the model's length.

use anyhow::{Context, Error, Result};
use tokenizers::{PostProcessor, TruncationDirection};

use super::Metadata;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The model's length, less the special tokens.
    room: usize,
}

pub struct Tokens {
    pub ids: Vec<u32>,
    /// Whether the text had more.
    pub cut: bool,
}

impl Tokenizer {
    pub fn new(metadata: &Metadata) -> Result<Self> {
        let inner = tokenizers::Tokenizer::from_bytes(&metadata.tokenizer_json);
        let mut inner = inner
            .map_err(Error::from_boxed)
            .context("cannot read the tokenizer")?;
        // MiniLM's file pads and cuts every text to 128 tokens, which sentence-transformers
        // overrides too. Padding would be averaged into the embedding.
        inner
            .with_padding(None)
            .with_truncation(None)
            .map_err(Error::from_boxed)?;

        let special = inner
            .get_post_processor()
            .map_or(0, |post| post.added_tokens(false));
        let length = metadata.max_tokens;
        let room = length.checked_sub(special).filter(|&room| room > 0);
        let room =
            room.with_context(|| format!("a length of {length} tokens has no room for text"))?;
        Ok(Self { inner, room })
    }

    pub fn encode(&self, text: &str) -> Result<Tokens> {
        let mut words = self
            .inner
            .encode_fast(text, false)
            .map_err(Error::from_boxed)?;
        words.truncate(self.room, 0, TruncationDirection::Right);
        let cut = !words.take_overflowing().is_empty();
        let whole = self
            .inner
            .post_process(words, None, true)
            .map_err(Error::from_boxed)?;
        Ok(Tokens {
            ids: whole.get_ids().to_vec(),
            cut,
        })
    }
}
