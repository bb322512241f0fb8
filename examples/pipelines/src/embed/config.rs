//! The encoder's `config.json`.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::json::{CONFIG, Json, read_text};

/// The sizes of a BERT or RoBERTa encoder, named as in its `config.json`.
#[derive(Clone, Debug)]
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
    /// If it cannot be read, or describes anything but a BERT or RoBERTa with GELU and absolute
    /// positions.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_json(&Json::parse(CONFIG, &read_text(path.as_ref())?)?)
    }

    /// A key that is absent has the default of transformers.
    pub(crate) fn from_json(json: &Json) -> Result<Self> {
        // transformers writes the first key, and timm the second.
        let kind = json.value["model_type"]
            .as_str()
            .or(json.value["architecture"].as_str());
        let kind = kind.unwrap_or("not stated");
        ensure!(
            matches!(kind, "bert" | "roberta" | "xlm-roberta"),
            "its architecture is {kind}, but this program needs a BERT, a RoBERTa or an XLM-RoBERTa"
        );
        json.expect("hidden_act", "gelu")?;
        json.expect("position_embedding_type", "absolute")?;
        json.refuse(["is_decoder", "is_causal", "add_cross_attention"])?;
        json.refuse_custom()?;

        let size = |key, default| anyhow::Ok(json.get(key)?.unwrap_or(default));
        let config = Self {
            vocab_size: size(
                "vocab_size",
                if kind == "roberta" { 50_265 } else { 30_522 },
            )?,
            max_position_embeddings: size("max_position_embeddings", 512)?,
            type_vocab_size: size("type_vocab_size", 2)?,
            hidden_size: size("hidden_size", 768)?,
            intermediate_size: size("intermediate_size", 3072)?,
            num_hidden_layers: size("num_hidden_layers", 12)?,
            num_attention_heads: size("num_attention_heads", 12)?,
            layer_norm_eps: json.get("layer_norm_eps")?.unwrap_or(1e-12),
        };
        let (hidden, heads) = (config.hidden_size, config.num_attention_heads);
        ensure!(
            hidden > 0 && hidden.is_multiple_of(heads),
            "its hidden_size of {hidden} does not divide into {heads} heads"
        );
        ensure!(config.type_vocab_size > 0, "its type_vocab_size is 0");
        Ok(config)
    }
}

/// Refuses a checkpoint whose head gives its answers, for one that no sentence model is built on.
pub(super) fn refuse_task_head(json: &Json) -> Result<()> {
    for name in json
        .get::<Vec<String>>("architectures")?
        .unwrap_or_default()
    {
        ensure!(
            !name.ends_with("ForSequenceClassification"),
            "it is a cross-encoder or a classifier ({name}), which gives scores, not embeddings"
        );
        ensure!(
            !name.ends_with("ForCausalLM"),
            "it is a text generator ({name}), which gives no embeddings"
        );
    }
    Ok(())
}
