//! From text to token ids, cut to the model's length.

use std::rc::Rc;

use anyhow::{Context, Error, Result, ensure};
use serde::Deserialize;
use tokenizers::{Encoding, PostProcessor, PostProcessorWrapper, Token, TruncationDirection};

use super::metadata::Metadata;
use crate::text::tokenizer_config::{TOKENIZER, TokenizerConfig};

#[derive(Clone)]
pub struct Tokenizer {
    inner: Rc<tokenizers::Tokenizer>,
    /// What goes before each text.
    prompt: String,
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
    /// For texts that stand alone.
    pub fn new(metadata: &Metadata) -> Result<Self> {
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
        Ok(Self {
            inner: Rc::new(inner),
            prompt: settings.prompts.default.clone(),
            cut_side: if settings.cut_start {
                TruncationDirection::Left
            } else {
                TruncationDirection::Right
            },
            room,
        })
    }

    pub fn with_prompt(&self, prompt: &str) -> Self {
        Self {
            prompt: prompt.into(),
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

/// A sentence model's table of positions holds the first token type alone.
pub fn refuse_token_types(config: &TokenizerConfig) -> Result<()> {
    #[derive(Deserialize)]
    struct File {
        post_processor: Option<PostProcessorWrapper>,
    }
    let file: File = serde_json::from_str(&config.json).context("cannot read the tokenizer")?;
    if let Some(post) = file.post_processor.filter(|_| config.token_types) {
        let word = Encoding::from_tokens(vec![Token::new(0, String::new(), (0, 0))], 0);
        let text = post.process(word, None, true).map_err(Error::from_boxed)?;
        ensure!(
            text.get_type_ids().iter().all(|&kind| kind == 0),
            "{TOKENIZER} gives a lone text token_type_ids other than 0, which is not supported"
        );
    }
    Ok(())
}
