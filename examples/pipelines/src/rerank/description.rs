//! A cross-encoder's configuration and tokenizer.

use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use quantlane::ModelFile;
use quantlane_example_support::destination::Kind;
use serde::{Deserialize, Serialize};
use tokenizers::{Encoding, PostProcessor, Tokenizer, TruncationDirection, TruncationParams};

use crate::embed::{Batch, Config, Positions, read_encoder};
use crate::hub::Source;
use crate::json::{CONFIG, Json, read_text};
use crate::model::Description;
use crate::text::tokenizer_config::{TOKENIZER, TokenizerConfig};

/// A saved reranker has its [`Settings`] under this name, and no `config.json`, so that nothing takes
/// it for a sentence model.
const SETTINGS: &str = "reranker.json";

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The model's `config.json`.
    config: serde_json::Value,
    length: Option<usize>,
    cut_start: bool,
    split_special_tokens: bool,
    /// Whether the model is given the tokens' types. Where a file does not say, only a BERT is.
    token_types: Option<bool>,
}

pub struct CrossEncoder {
    settings: Settings,
    tokenizer_json: String,
    tokenizer: Tokenizer,
    config: Config,
    positions: Positions,
}

impl CrossEncoder {
    fn new(settings: Settings, tokenizer_json: String) -> Result<Self> {
        let json = Json {
            name: CONFIG.into(),
            value: settings.config.clone(),
        };
        let config = Config::from_json(&json)?;
        let positions = Positions::new(&json, &config, true)?;
        let mut tokenizer = crate::text::tokenizer(&tokenizer_json, settings.split_special_tokens)?;
        let special = tokenizer
            .get_post_processor()
            .map_or(0, |post| post.added_tokens(true));
        let max_length = positions
            .longest()
            .min(settings.length.unwrap_or(usize::MAX));
        ensure!(
            max_length >= special + 2,
            "a length of {max_length} tokens has no room for two texts"
        );
        let direction = if settings.cut_start {
            TruncationDirection::Left
        } else {
            TruncationDirection::Right
        };
        tokenizer
            .with_truncation(Some(TruncationParams {
                max_length,
                direction,
                ..Default::default()
            }))
            .map_err(Error::from_boxed)?;
        Ok(Self {
            settings,
            tokenizer_json,
            tokenizer,
            config,
            positions,
        })
    }

    /// The tokens of a pair, and whether some were cut. The longer text loses them first.
    pub fn encode(&self, query: &str, text: &str) -> Result<(Encoding, bool)> {
        let mut pair = self
            .tokenizer
            .encode_fast((query, text), true)
            .map_err(Error::from_boxed)?;
        let cut = !pair.take_overflowing().is_empty();
        Ok((pair, cut))
    }

    pub fn pack(&self, pairs: &[Encoding]) -> Result<Batch> {
        let Settings {
            config,
            token_types,
            ..
        } = &self.settings;
        let typed = token_types.unwrap_or(config["model_type"] == "bert");
        let typed = pairs.iter().filter(|_| typed);
        let types = Vec::from_iter(typed.flat_map(Encoding::get_type_ids).copied());
        self.positions.pack(
            &Vec::from_iter(pairs.iter().map(Encoding::get_ids)),
            &types,
            &self.config,
        )
    }
}

impl Description for CrossEncoder {
    type Config = Config;
    const SAVED: Kind = Kind {
        name: "a reranker written by --save",
        model: true,
        tensors: &[SETTINGS],
    };

    fn fetch(source: &Source) -> Result<Self> {
        let json = Json::fetch(source, CONFIG)?;
        Config::from_json(&json)?;
        let classes = json
            .get::<Vec<String>>("architectures")?
            .unwrap_or_default();
        ensure!(
            classes
                .iter()
                .any(|class| class.ends_with("ForSequenceClassification")),
            "it is no cross-encoder: its architectures are {classes:?}, and none is for sequence classification"
        );
        let named = json.value["id2label"].as_object().map(serde_json::Map::len);
        let labels = named.or(json.get("num_labels")?).unwrap_or(2);
        ensure!(
            labels == 1,
            "it is a classifier with {labels} labels, but ranking needs one score"
        );
        source.refuse_adapter()?;
        let length = follow_modules(source)?;
        let TokenizerConfig {
            json: tokenizer,
            model_max_length,
            cut_start,
            split_special_tokens,
            token_types,
            ..
        } = TokenizerConfig::fetch(source, &json, false)?;
        Self::new(
            Settings {
                config: json.value,
                length: length.or(model_max_length),
                cut_start,
                split_special_tokens,
                token_types: Some(token_types),
            },
            tokenizer,
        )
    }

    fn from_saved(file: &mut ModelFile) -> Result<Self> {
        Self::new(
            serde_json::from_str(file.text(SETTINGS)?)?,
            file.text(TOKENIZER)?.to_owned(),
        )
    }

    fn insert_into(&self, _: &Config, file: &mut ModelFile) -> Result<()> {
        file.insert_text(SETTINGS, &serde_json::to_string(&self.settings)?)?;
        Ok(file.insert_text(TOKENIZER, &self.tokenizer_json)?)
    }

    fn config(&self, _: &ModelFile) -> Result<Config> {
        Ok(self.positions.sized(&self.config))
    }

    fn read_checkpoint(&self, path: &Path) -> Result<ModelFile> {
        let (mut to, hidden) = (
            read_encoder(&self.config, self.positions, path)?,
            self.config.hidden_size,
        );
        let [pooler, classifier] = match self.settings.config["model_type"] == "bert" {
            true => ["bert.pooler.dense", "classifier"],
            false => ["classifier.dense", "classifier.out_proj"],
        };
        to.prefix = "";
        to.linear("pooler", pooler, [hidden, hidden])?;
        to.linear("classifier", classifier, [1, hidden])?;
        Ok(to.file)
    }
}

/// The length that sentence-transformers' own files set, if they ask for nothing else.
fn follow_modules(source: &Source) -> Result<Option<usize>> {
    let model = Json::fetch_optional(source, "config_sentence_transformers.json")?;
    model.refuse(["default_prompt_name"])?;
    let Some(path) = source.optional_file("modules.json")? else {
        return Ok(None);
    };
    let modules: Vec<serde_json::Value> =
        serde_json::from_str(&read_text(&path)?).context("modules.json")?;
    ensure!(
        matches!(&modules[..], [only] if only["path"] == ""),
        "modules.json lists more than the transformer itself, which is not supported"
    );
    let json = Json::fetch_optional(source, "sentence_bert_config.json")?;
    json.expect("transformer_task", "sequence-classification")?;
    json.refuse_all_but(&[
        "transformer_task",
        "modality_config",
        "module_output_name",
        "max_seq_length",
        "backend",
        "unpad_inputs",
    ])?;
    json.get("max_seq_length")
}
