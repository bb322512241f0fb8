//! From text to token ids, cut to the model's length.

use std::rc::Rc;

use anyhow::{Context, Error, Result};
use tokenizers::{PostProcessor, TruncationDirection};

use super::Metadata;
use super::settings::Prompts;

#[derive(Clone)]
pub struct Tokenizer {
    inner: Rc<tokenizers::Tokenizer>,
    /// What goes before each text.
    prompt: String,
    query_prompt: String,
    cut_side: TruncationDirection,
    /// The model's length, less the special tokens.
    room: usize,
}

pub struct Tokens {
    pub ids: Vec<u32>,
    /// Whether the text had more.
    pub cut: bool,
}

impl Tokenizer {
    /// For texts that are `ranked` against a query, or that stand alone.
    pub fn new(metadata: &Metadata, ranked: bool) -> Result<Self> {
        let settings = &metadata.settings;
        let inner =
            crate::text::tokenizer(&metadata.tokenizer_json, settings.split_special_tokens)?;

        let special = inner
            .get_post_processor()
            .map_or(0, |post| post.added_tokens(false));
        let length = metadata.max_tokens;
        let room = length.checked_sub(special).filter(|&room| room > 0);
        let room =
            room.with_context(|| format!("a length of {length} tokens has no room for text"))?;
        let Prompts {
            default,
            query,
            document,
        } = settings.prompts.clone();
        Ok(Self {
            inner: Rc::new(inner),
            prompt: if ranked { document } else { default },
            query_prompt: query,
            cut_side: if settings.cut_start {
                TruncationDirection::Left
            } else {
                TruncationDirection::Right
            },
            room,
        })
    }

    pub fn for_query(&self) -> Self {
        Self {
            prompt: self.query_prompt.clone(),
            ..self.clone()
        }
    }

    pub fn encode(&self, text: &str) -> Result<Tokens> {
        let mut words = self
            .inner
            .encode_fast(format!("{}{text}", self.prompt), false)
            .map_err(Error::from_boxed)?;
        words.truncate(self.room, 0, self.cut_side);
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
