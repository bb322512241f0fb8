//! What a sentence model consists of besides its encoder's weights, and how that is saved.

use std::path::Path;

use anyhow::{Context, Result, bail};
use quantlane::{ModelFile, View};
use quantlane_example_support::destination::Kind;
use serde_json::json;

use super::config::refuse_task_head;
use super::modules::Modules;
use super::positions::Positions;
use super::settings::{MODEL_CONFIG, Settings, check_model_type};
use super::tokenizer::refuse_token_types;
use super::{Batch, Config, read_bert};
use crate::hub::Source;
use crate::json::{CONFIG, Json, read_text};
use crate::model::{Description, finite};
use crate::text::tokenizer_config::{TOKENIZER, TokenizerConfig};

const SENTENCE_CONFIG: &str = "sentence_bert_config.json";

/// A saved model has this text only if its [`Settings`] are not the default.
const SETTINGS: &str = "settings.json";
/// Such a model keeps its `config.json` under this name.
const ENCODER: &str = "encoder.json";
/// And this in its place, so that a reader which knows no settings refuses it, and says why.
const NEEDS_SETTINGS: &str = r#"{"model_type":"one that needs a newer version of this program"}"#;

/// A model's configuration, tokenizer and the layers after its encoder.
pub struct Metadata {
    config: Config,
    /// The most tokens that a text may have, special ones included.
    pub(super) max_tokens: usize,
    positions: Positions,
    pub(super) settings: Settings,
    pub(super) tokenizer_json: String,
    config_json: String,
}

impl Description for Metadata {
    type Config = Config;
    const SAVED: Kind = Kind {
        name: "a sentence model written by --save",
        model: true,
        // A reranker and a language model have a tokenizer too, and other programs' models a config.
        tensors: &[TOKENIZER, CONFIG, "positions"],
    };

    fn fetch(source: &Source) -> Result<Self> {
        let config_json = read_text(&source.file(CONFIG)?)?;
        let encoder = Json::parse(CONFIG, &config_json)?;
        // A wrong kind of model is the thing to report, not the files that it lacks.
        Config::from_json(&encoder)?;
        let model = Json::fetch_optional(source, MODEL_CONFIG)?;
        check_model_type(&model)?;
        let modules = Modules::fetch(source)?;
        if !modules.listed {
            refuse_task_head(&encoder)?;
        }
        source.refuse_adapter()?;
        let tokenizer = TokenizerConfig::fetch(source, &encoder, modules.do_lower_case)?;
        refuse_token_types(&tokenizer)?;
        let length = modules.max_seq_length.or(tokenizer.model_max_length);
        let settings = Settings::new(&model, modules, &tokenizer)?;
        Self::new(config_json, tokenizer.json, length, settings)
    }

    fn from_saved(file: &mut ModelFile) -> Result<Self> {
        let (mut settings, config_name) = match file.text(SETTINGS) {
            Ok(json) => (serde_json::from_str(json).context(SETTINGS)?, ENCODER),
            Err(_) => (Settings::default(), CONFIG),
        };
        let [Ok(config), Ok(tokenizer)] =
            [config_name, TOKENIZER].map(|name| file.text(name).map(String::from))
        else {
            bail!("it holds another architecture: embedding text needs a BERT and its tokenizer")
        };
        for (i, layer) in settings.head.layers.iter_mut().enumerate() {
            for (name, values) in vector_names(i).zip([&mut layer.weight, &mut layer.bias]) {
                *values = file.tensor(&name)?.into_vec();
                file.remove(&name);
            }
        }
        let length = if let Ok(json) = file.text(SENTENCE_CONFIG) {
            Json::parse(SENTENCE_CONFIG, json)?.get("max_seq_length")?
        } else {
            refuse_task_head(&Json::parse(CONFIG, &config)?)?;
            None
        };
        Self::new(config, tokenizer, length, settings)
    }

    fn unreadable(source: &Source) -> String {
        format!("cannot use {source}")
    }

    fn insert_into(&self, _: &Config, file: &mut ModelFile) -> Result<()> {
        let length = json!({ "max_seq_length": self.max_tokens });
        file.insert_text(SENTENCE_CONFIG, &length.to_string())?;
        file.insert_text(TOKENIZER, &self.tokenizer_json)?;
        if self.settings == Settings::default() {
            return Ok(file.insert_text(CONFIG, &self.config_json)?);
        }
        file.insert_text(CONFIG, NEEDS_SETTINGS)?;
        file.insert_text(ENCODER, &self.config_json)?;
        file.insert_text(SETTINGS, &serde_json::to_string(&self.settings)?)?;
        for (i, layer) in self.settings.head.layers.iter().enumerate() {
            for (name, values) in vector_names(i).zip([&layer.weight, &layer.bias]) {
                file.insert_tensor(&name, &View::from(&values[..]))?;
            }
        }
        Ok(())
    }

    fn read_checkpoint(&self, path: &Path) -> Result<ModelFile> {
        read_bert(&self.config, path)
    }

    fn config(&self, _: &ModelFile) -> Result<Config> {
        Ok(self.config.clone())
    }
}

impl Metadata {
    /// [`Batch::pack`], with the positions that this model gives to tokens.
    pub fn pack(&self, sentences: &[Vec<u32>]) -> Result<Batch> {
        self.positions.pack(sentences, &[], &self.config)
    }

    /// The embeddings of a batch's sentences, one after another, from its tokens' `states`.
    pub fn embed(&self, states: &[f32], batch: &Batch) -> Result<Vec<f32>> {
        let head = &self.settings.head;
        finite(head.apply(states, self.config.hidden_size, batch)?)
    }

    fn new(
        config_json: String,
        tokenizer_json: String,
        length: Option<usize>,
        settings: Settings,
    ) -> Result<Self> {
        let json = Json::parse(CONFIG, &config_json)?;
        let config = Config::from_json(&json)?;
        settings.head.check(config.hidden_size)?;
        let positions = Positions::new(&json, &config, false)?;
        let max_tokens = positions.longest().min(length.unwrap_or(usize::MAX));
        Ok(Self {
            config,
            max_tokens,
            positions,
            settings,
            tokenizer_json,
            config_json,
        })
    }
}

fn vector_names(layer: usize) -> impl Iterator<Item = String> {
    ["weight", "bias"]
        .into_iter()
        .map(move |part| format!("dense.{layer}.{part}"))
}
