//! The settings that transformers and sentence-transformers lay over a `tokenizer.json`.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::named_tokens::{self, NamedTokens};
use super::tokenizer_class;
use crate::hub::Source;
use crate::json::{Json, read_text};

pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

/// A tokenizer, and the settings that its file has no place for.
pub struct TokenizerConfig {
    /// A `tokenizer.json` with the other settings worked in.
    pub json: String,
    pub model_max_length: Option<usize>,
    pub cut_start: bool,
    pub split_special_tokens: bool,
    /// Whether the model is given the tokens' types.
    pub token_types: bool,
    pub named_tokens: NamedTokens,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Side {
    #[serde(alias = "Left")]
    Left,
    #[serde(alias = "Right")]
    Right,
}

impl TokenizerConfig {
    /// `encoder` is the `config.json`. With `lower_case`, that comes before all other steps.
    pub fn fetch(source: &Source, encoder: &Json, lower_case: bool) -> Result<Self> {
        let config = Json::fetch_optional(source, TOKENIZER_CONFIG)?;
        config.refuse(["chat_template", "add_bos_token", "add_eos_token"])?;
        Self::follow(
            source,
            &config,
            encoder,
            lower_case,
            tokenizer_class::follow,
        )
    }

    /// A language model's, whose `tokenizer.json` says how text is split. That is how it was trained.
    pub fn fetch_as_written(source: &Source, config: &Json, model: &Json) -> Result<Self> {
        Self::follow(source, config, model, false, |_, _, _| Ok(()))
    }

    fn follow(
        source: &Source,
        config: &Json,
        model: &Json,
        lower_case: bool,
        follow_class: fn(&mut Value, &str, &Json) -> Result<()>,
    ) -> Result<Self> {
        config.refuse(["auto_map", "fast_tokenizer_files"])?;
        let mut text = read_text(&source.file(TOKENIZER)?)?;
        let original = Json::parse(TOKENIZER, &text)?;
        ensure!(
            original.value.is_object(),
            "{TOKENIZER} is not a JSON object"
        );
        let mut tokenizer = original.value.clone();
        let class = tokenizer_class::name(config, model)?;
        follow_class(&mut tokenizer, &class, config)?;
        if config.exists() {
            follow_added_tokens(&mut tokenizer, config)?;
        }
        let map = named_tokens::fetch_map(source, config)?;
        let named_tokens = named_tokens::gather(&tokenizer, &class, config, &map);
        named_tokens::make_special(&mut tokenizer, &named_tokens);
        check_tokens(&tokenizer, config)?;
        if !config.keys().any(|key| key == "added_tokens_decoder") {
            check_tokens(&tokenizer, &map)?;
            let added = Json::fetch_optional(source, "added_tokens.json")?;
            for token in added.keys() {
                check_added(&tokenizer, &added.name, token)?;
            }
        }
        if lower_case {
            let steps = [
                json!({ "type": "Lowercase" }),
                tokenizer["normalizer"].take(),
            ];
            let steps: Vec<_> = steps.into_iter().filter(|step| !step.is_null()).collect();
            tokenizer["normalizer"] = json!({ "type": "Sequence", "normalizers": steps });
        }
        if tokenizer != original.value {
            text = tokenizer.to_string();
        }

        // A model with no limit has 1e30 here, which the cast saturates.
        let length: Option<f64> = config.get("model_max_length")?.or(config.get("max_len")?);
        let side: Option<Side> = config.get("truncation_side")?;
        let side = side.or(original.part("truncation")?.get("direction")?);
        Ok(Self {
            json: text,
            model_max_length: length.map(|length| length as usize),
            cut_start: side == Some(Side::Left),
            split_special_tokens: config.get("split_special_tokens")?.unwrap_or(false),
            token_types: tokenizer_class::gives_token_types(&class, config)?,
            named_tokens,
        })
    }
}

/// The tokens in `added_tokens_decoder` join those of the file, or replace them.
fn follow_added_tokens(tokenizer: &mut Value, config: &Json) -> Result<()> {
    let decoder = config.part("added_tokens_decoder")?;
    let mut tokens = tokenizer["added_tokens"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    for key in decoder.keys() {
        let id: u32 = key
            .parse()
            .with_context(|| format!("{}: {key:?}", decoder.name))?;
        let given = decoder.part(key)?;
        let flag = |key| anyhow::Ok(given.get(key)?.unwrap_or(false));
        let token = json!({
            "id": id,
            "content": given.require::<String>("content")?,
            "single_word": flag("single_word")?,
            "lstrip": flag("lstrip")?,
            "rstrip": flag("rstrip")?,
            "normalized": given.get("normalized")?.unwrap_or(!flag("special")?),
            "special": flag("special")?,
        });
        tokens.retain(|token| token["id"] != id);
        tokens.push(token);
    }
    tokens.sort_by_key(|token| token["id"].as_u64());
    tokenizer["added_tokens"] = tokens.into();
    Ok(())
}

/// Refuses special tokens in `config` that are not those of `tokenizer`.
fn check_tokens(tokenizer: &Value, config: &Json) -> Result<()> {
    let post = &tokenizer["post_processor"];
    let frame = |name: &str, place: usize| {
        let in_template = post["single"][place]["SpecialToken"]["id"].as_str();
        in_template.or(post[name][0].as_str())
    };
    for (key, used) in [
        ("cls_token", frame("cls", 0)),
        ("sep_token", frame("sep", 2)),
        ("unk_token", tokenizer["model"]["unk_token"].as_str()),
    ] {
        if let (Some(given), Some(used)) = (content(&config.value[key]), used) {
            ensure!(
                given == used,
                "{}: {key} is {given:?}, but {TOKENIZER} uses {used:?}",
                config.name
            );
        }
    }
    for key in ["additional_special_tokens", "extra_special_tokens"] {
        let list = config.value[key].as_array().into_iter().flatten();
        let named = config.value[key]
            .as_object()
            .into_iter()
            .flat_map(|named| named.values());
        for token in list.chain(named).filter_map(content) {
            check_added(tokenizer, &format!("{}: {key}", config.name), token)?;
        }
    }
    Ok(())
}

fn check_added(tokenizer: &Value, place: &str, token: &str) -> Result<()> {
    ensure!(
        named_tokens::is_added(tokenizer, token),
        "{place} has {token:?}, which is not among the added_tokens of {TOKENIZER}"
    );
    Ok(())
}

/// A token is written as its text, or as an object that holds it.
pub fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}
