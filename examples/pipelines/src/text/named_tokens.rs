//! The special tokens that have a name, such as `eos_token`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::tokenizer_config::content;
use crate::hub::Source;
use crate::json::Json;

/// From each name to its token's text.
pub type NamedTokens = BTreeMap<String, String>;

/// The model's `special_tokens_map.json`, unless `config` has taken its place.
pub fn fetch_map(source: &Source, config: &Json) -> Result<Json> {
    const NAME: &str = "special_tokens_map.json";
    let has = |key| config.value.get(key).is_some();
    // An encoder's texts are framed by its cls_token, and a language model's by the other two.
    let names_frame = has("cls_token") || (has("bos_token") && has("eos_token"));
    match has("added_tokens_decoder") && names_frame {
        true => Json::parse(NAME, "null"),
        false => Json::fetch_optional(source, NAME),
    }
}

/// Those that `config` and `map` name, over those that the `class` has of itself.
pub fn gather(tokenizer: &Value, class: &str, config: &Json, map: &Json) -> NamedTokens {
    let defaults: &[_] = match class {
        "LlamaTokenizer" => &["<s>", "</s>", "<unk>"],
        "GPT2Tokenizer" => &["<|endoftext|>"; 3],
        _ => &[],
    };
    let mut tokens: NamedTokens = (["bos_token", "eos_token", "unk_token"].iter().zip(defaults))
        .filter(|(_, token)| is_added(tokenizer, token) || id(tokenizer, token).is_some())
        .map(|(name, token)| (name.to_string(), token.to_string()))
        .collect();
    // The later one wins. In transformers that is the map, until a config lists the added tokens.
    let files = match config.value.get("added_tokens_decoder") {
        Some(_) => [map, config],
        None => [config, map],
    };
    for file in files {
        let own = file.value.as_object().into_iter().flatten();
        let extra = file.value["extra_special_tokens"]
            .as_object()
            .into_iter()
            .flatten();
        for (name, token) in own.filter(|(key, _)| key.ends_with("_token")).chain(extra) {
            match content(token) {
                Some(token) => tokens.insert(name.clone(), token.into()),
                None => tokens.remove(name),
            };
        }
    }
    tokens
}

/// Makes each of `tokens` that is only a word of the vocabulary special, so that it is never split.
pub fn make_special(tokenizer: &mut Value, tokens: &NamedTokens) {
    for token in tokens.values() {
        if !is_added(tokenizer, token)
            && let Some(id) = id(tokenizer, token)
        {
            let mut added = tokenizer["added_tokens"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            added.push(json!({
                "id": id,
                "content": token,
                "single_word": false,
                "lstrip": false,
                "rstrip": false,
                "normalized": false,
                "special": true,
            }));
            tokenizer["added_tokens"] = added.into();
        }
    }
}

pub fn is_added(tokenizer: &Value, token: &str) -> bool {
    let mut added = tokenizer["added_tokens"].as_array().into_iter().flatten();
    added.any(|added| added["content"] == token)
}

/// A Unigram's vocabulary is a list, and any other a map.
fn id(tokenizer: &Value, token: &str) -> Option<u64> {
    match &tokenizer["model"]["vocab"] {
        Value::Array(words) => (0..)
            .zip(words)
            .find_map(|(id, word)| (word[0] == token).then_some(id)),
        words => words[token].as_u64(),
    }
}
