//! What a sentence model consists of, besides its weights.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::cli::warn;
use crate::hub::Source;

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const SENTENCE_CONFIG: &str = "sentence_bert_config.json";
const POOLING: &str = "1_Pooling/config.json";

/// The sizes of a BERT encoder, named as in its `config.json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Config {
    /// Rows of the table of words.
    pub vocab_size: usize,
    /// Rows of the table of positions.
    pub max_position_embeddings: usize,
    /// Rows of the table of token types.
    pub type_vocab_size: usize,
    /// The width of a token's state, and of an embedding.
    pub hidden_size: usize,
    /// The width inside a feed-forward block.
    pub intermediate_size: usize,
    /// Encoder layers.
    pub num_hidden_layers: usize,
    /// Heads of each layer's attention.
    pub num_attention_heads: usize,
    /// Added to the variance in each layer norm.
    pub layer_norm_eps: f64,
}

impl Config {
    /// Reads a `config.json`.
    ///
    /// # Errors
    /// If it cannot be read, or describes anything but a BERT with GELU and absolute positions.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&read(path.as_ref())?)
    }

    fn parse(json: &str) -> Result<Self> {
        let json = parse(CONFIG, json)?;
        // transformers writes the first key, and timm the second.
        let kind = json["model_type"]
            .as_str()
            .or(json["architecture"].as_str());
        let kind = kind.unwrap_or("not stated");
        ensure!(
            kind == "bert",
            "its architecture is {kind}, but embedding text needs a BERT"
        );
        for (key, supported) in [
            ("hidden_act", "gelu"),
            ("position_embedding_type", "absolute"),
        ] {
            let value = &json[key];
            ensure!(
                value.is_null() || value == supported,
                "its {key} is {value}, but only {supported:?} is supported"
            );
        }

        let config = Self::deserialize(json).context(CONFIG)?;
        let (hidden, heads) = (config.hidden_size, config.num_attention_heads);
        ensure!(
            hidden > 0 && hidden.is_multiple_of(heads),
            "its hidden_size of {hidden} does not divide into {heads} heads"
        );
        ensure!(config.type_vocab_size > 0, "its type_vocab_size is 0");
        Ok(config)
    }
}

/// A model's configuration and tokenizer. A saved file holds them under their file names.
#[derive(Clone, Debug)]
pub struct Metadata {
    /// The encoder's sizes.
    pub config: Config,
    /// The most tokens that a text may have, special ones included.
    pub(super) max_tokens: usize,
    pub(super) tokenizer_json: String,
    config_json: String,
    sentence_json: Option<String>,
}

impl Metadata {
    pub(super) fn fetch(source: &Source) -> Result<Self> {
        let unusable = || format!("cannot use {source}");
        let config = read(&source.file(CONFIG)?)?;
        // A wrong architecture is the thing to report, not the tokenizer that it lacks.
        Config::parse(&config).with_context(unusable)?;
        let optional = |name| source.optional_file(name)?.as_deref().map(read).transpose();
        let tokenizer = read(&source.file(TOKENIZER)?)?;
        if let Some(pooling) = optional(POOLING)?
            && parse(POOLING, &pooling)?["pooling_mode_mean_tokens"] == false
        {
            warn(format!(
                "{source} was not trained for the mean pooling that is used here"
            ));
        }
        Self::new(config, tokenizer, optional(SENTENCE_CONFIG)?).with_context(unusable)
    }

    /// Reads back what [`texts`](Self::texts) gave, through a function that finds a text by name.
    ///
    /// # Errors
    /// If a text is missing or unusable.
    pub fn from_texts<'a>(text: impl Fn(&str) -> Option<&'a str>) -> Result<Self> {
        let text = |name| text(name).map(str::to_owned);
        let (Some(config), Some(tokenizer)) = (text(CONFIG), text(TOKENIZER)) else {
            bail!("it holds another architecture: embedding text needs a BERT and its tokenizer")
        };
        Self::new(config, tokenizer, text(SENTENCE_CONFIG))
    }

    /// The names and texts to save beside the weights.
    pub fn texts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let sentence = self
            .sentence_json
            .as_deref()
            .map(|json| (SENTENCE_CONFIG, json));
        [
            (CONFIG, &*self.config_json),
            (TOKENIZER, &*self.tokenizer_json),
        ]
        .into_iter()
        .chain(sentence)
    }

    fn new(
        config_json: String,
        tokenizer_json: String,
        sentence_json: Option<String>,
    ) -> Result<Self> {
        let config = Config::parse(&config_json)?;
        let mut max_tokens = config.max_position_embeddings;
        if let Some(json) = &sentence_json
            && let Some(trained) = parse(SENTENCE_CONFIG, json)?["max_seq_length"].as_u64()
        {
            max_tokens = max_tokens.min(trained.try_into()?);
        }
        Ok(Self {
            config,
            max_tokens,
            tokenizer_json,
            config_json,
            sentence_json,
        })
    }
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn parse(name: &str, json: &str) -> Result<Value> {
    serde_json::from_str(json).with_context(|| format!("{name} is not JSON"))
}
