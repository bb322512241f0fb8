//! What a model asks for beyond an encoder, a tokenizer and a length.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::head::Head;
use super::modules::Modules;
use crate::json::Json;
use crate::text::tokenizer_config::TokenizerConfig;

pub const MODEL_CONFIG: &str = "config_sentence_transformers.json";

/// The default is a model that needs none of this.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub head: Head,
    pub prompts: Prompts,
    /// Whether a long text loses its start, not its end.
    pub cut_start: bool,
    /// Whether the likes of `[SEP]` in a text are ordinary words.
    pub split_special_tokens: bool,
    /// The model's measure of similarity, if that ranks otherwise than the cosine.
    pub similarity: Option<String>,
}

/// What goes before a text in `encode`, `encode_query` and `encode_document`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Prompts {
    pub default: String,
    pub query: String,
    pub document: String,
}

impl Settings {
    /// `model` is the [`MODEL_CONFIG`].
    pub fn new(model: &Json, modules: Modules, tokenizer: &TokenizerConfig) -> Result<Self> {
        let prompts = Prompts::new(model)?;
        ensure!(
            !modules.excludes_prompt || prompts == Prompts::default(),
            "it has a prompt, and its pooling's include_prompt is false, which is not supported"
        );
        let truncate_dim = model.get("truncate_dim")?;
        let unit_length = modules.normalized && truncate_dim.is_none();
        let similarity = model.get::<String>("similarity_fn_name")?;
        Ok(Self {
            head: Head {
                truncate_dim,
                ..modules.head
            },
            prompts,
            cut_start: tokenizer.cut_start,
            split_special_tokens: tokenizer.split_special_tokens,
            similarity: similarity.filter(|name| match name.as_str() {
                "cosine" => false,
                "dot" | "dot_product" | "euclidean" => !unit_length,
                _ => true,
            }),
        })
    }
}

impl Prompts {
    fn new(model: &Json) -> Result<Self> {
        let prompts: Option<HashMap<String, Option<String>>> = model.get("prompts")?;
        let prompts = prompts.unwrap_or_default();
        // sentence-transformers always has these two, and they are empty unless they are given.
        let get = |name: &str| match prompts.get(name) {
            Some(prompt) => Some(prompt.clone().unwrap_or_default()),
            None => matches!(name, "query" | "document").then(String::new),
        };
        let default = model.get::<String>("default_prompt_name")?.map(|name| {
            get(&name).with_context(|| {
                format!("{MODEL_CONFIG}: default_prompt_name is {name:?}, which is not in prompts")
            })
        });
        Ok(Self {
            default: default.transpose()?.unwrap_or_default(),
            query: get("query").unwrap_or_default(),
            document: get("document").unwrap_or_default(),
        })
    }
}

/// Refuses the other kinds of model that sentence-transformers saves.
pub fn check_model_type(model: &Json) -> Result<()> {
    ensure!(
        model.value["model_type"] != "CrossEncoder",
        "it is a cross-encoder, which gives scores, not embeddings"
    );
    model.expect("model_type", "SentenceTransformer")
}
