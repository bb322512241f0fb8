//! What a tokenizer class of transformers does with a `tokenizer.json`: it takes the vocabulary
//! from the file, and how to split text from its own code and the `tokenizer_config.json`.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::tokenizer_config::TOKENIZER;
use crate::json::Json;

/// The class that `config` or the `model`'s `config.json` names, or else that its type implies.
pub fn name(config: &Json, model: &Json) -> Result<String> {
    let class: Option<String> = config.get("tokenizer_class")?;
    let class = class.or(model.get("tokenizer_class")?);
    let implied = match model.value["model_type"].as_str() {
        Some("roberta") => "RobertaTokenizer",
        Some("xlm-roberta") => "XLMRobertaTokenizer",
        Some("llama") => "LlamaTokenizer",
        _ => "",
    };
    Ok(class
        .as_deref()
        .unwrap_or(implied)
        .trim_end_matches("Fast")
        .into())
}

/// Whether the model is given each token's type, which tells the second text of a pair from the
/// first. An empty `class` is that of a BERT.
pub fn gives_token_types(class: &str, config: &Json) -> Result<bool> {
    Ok(match config.get::<Vec<String>>("model_input_names")? {
        Some(names) => names.iter().any(|name| name == "token_type_ids"),
        None => matches!(class, "" | "BertTokenizer" | "ElectraTokenizer"),
    })
}

/// Makes an encoder's `tokenizer` split text as its `class` does.
pub fn follow(tokenizer: &mut Value, class: &str, config: &Json) -> Result<()> {
    // Older files do not name the type of their model, and only WordPiece has this key.
    let word_piece = !tokenizer["model"]["max_input_chars_per_word"].is_null();
    match class {
        "XLMRobertaTokenizer" if tokenizer["model"]["vocab"].is_array() => {
            follow_xlm_roberta(tokenizer, config)?;
        }
        // A partial copy of a model has lost its settings, and the file is what is left of them.
        _ if !config.exists() => return Ok(()),
        "RobertaTokenizer" if tokenizer["model"]["merges"].is_array() => {
            tokenizer["normalizer"] = Value::Null;
            let add_prefix_space = config.get("add_prefix_space")?.unwrap_or(false);
            tokenizer["pre_tokenizer"] = json!({ "type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": true });
        }
        "" | "BertTokenizer" | "DistilBertTokenizer" | "ElectraTokenizer" if word_piece => {
            tokenizer["normalizer"] = json!({
                "type": "BertNormalizer",
                "clean_text": true,
                "handle_chinese_chars": config.get("tokenize_chinese_chars")?.unwrap_or(true),
                "strip_accents": config.get::<bool>("strip_accents")?,
                "lowercase": config.get("do_lower_case")?.unwrap_or(true),
            });
            tokenizer["pre_tokenizer"] = json!({ "type": "BertPreTokenizer" });
        }
        "" | "PreTrainedTokenizer" | "TokenizersBackend" => return Ok(()),
        _ => bail!("its tokenizer_class {class:?} is not supported with this {TOKENIZER}"),
    }
    ensure!(
        !tokenizer["post_processor"].is_null(),
        "{TOKENIZER} has no post_processor to add the special tokens"
    );
    Ok(())
}

/// Of the file's normalizers only SentencePiece's table is kept, and words are split at any run of
/// white space.
fn follow_xlm_roberta(tokenizer: &mut Value, config: &Json) -> Result<()> {
    let whole = tokenizer["normalizer"].take();
    let mut steps = whole["normalizers"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&whole]);
    let table = steps.find(|step| step["type"] == "Precompiled");
    tokenizer["normalizer"] = table.cloned().unwrap_or_default();
    let scheme = match config.get("add_prefix_space")?.unwrap_or(true) {
        true => "always",
        false => "never",
    };
    let steps = [
        json!({ "type": "WhitespaceSplit" }),
        json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": true }),
    ];
    tokenizer["pre_tokenizer"] = json!({ "type": "Sequence", "pretokenizers": steps });
    tokenizer["model"]["unk_id"] = 3.into();
    tokenizer["model"]["byte_fallback"] = false.into();
    Ok(())
}
