//! What a sentence model consists of besides its encoder's weights, and how that is saved.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::config::refuse_task_head;
use super::head::Head;
use super::modules::Modules;
use super::positions::Positions;
use super::settings::{MODEL_CONFIG, Settings, check_model_type};
use super::tokenizer::refuse_token_types;
use super::{Batch, Config, Encoder};
use crate::hub::Source;
use crate::json::{CONFIG, Json, read_text};
use crate::text::tokenizer_config::{TOKENIZER, TokenizerConfig};

const SENTENCE_CONFIG: &str = "sentence_bert_config.json";

/// A saved model has this text only if its [`Settings`] are not the default.
const SETTINGS: &str = "settings.json";
/// Such a model keeps its `config.json` under this name.
const ENCODER: &str = "encoder.json";
/// And this in its place, so that a reader which knows no settings refuses it, and says why.
const NEEDS_SETTINGS: &str = r#"{"model_type":"one that needs a newer version of this program"}"#;

/// A model's configuration, tokenizer and the layers after its encoder.
#[derive(Clone, Debug)]
pub struct Metadata {
    /// The encoder's sizes.
    pub config: Config,
    /// The most tokens that a text may have, special ones included.
    pub(super) max_tokens: usize,
    pub(super) positions: Positions,
    pub(super) settings: Settings,
    pub(super) tokenizer_json: String,
    config_json: String,
    sentence_json: String,
    settings_json: Option<String>,
}

impl Metadata {
    pub(super) fn fetch(source: &Source) -> Result<Self> {
        let config_json = read_text(&source.file(CONFIG)?)?;
        Self::follow(source, config_json).with_context(|| format!("cannot use {source}"))
    }

    fn follow(source: &Source, config_json: String) -> Result<Self> {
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

    /// [`from_saved`](Self::from_saved), for a model whose embeddings [`Encoder::embed`] gives.
    ///
    /// # Errors
    /// If a text is missing or unusable, or if the model needs more than mean pooling.
    pub fn from_texts<'a>(text: impl Fn(&str) -> Option<&'a str>) -> Result<Self> {
        const BEYOND: &str = "it needs more than mean pooling: read it with Metadata::from_saved";
        let metadata = Self::from_saved(text, |_| bail!(BEYOND))?;
        ensure!(metadata.settings.head == Head::default(), BEYOND);
        Ok(metadata)
    }

    /// Reads back what [`texts`](Self::texts) and [`vectors`](Self::vectors) gave, through
    /// functions that find them by name.
    ///
    /// # Errors
    /// If a text or a vector is missing or unusable.
    pub fn from_saved<'a>(
        text: impl Fn(&str) -> Option<&'a str>,
        vector: impl Fn(&str) -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let (mut settings, config_name) = match text(SETTINGS) {
            Some(json) => (serde_json::from_str(json).context(SETTINGS)?, ENCODER),
            None => (Settings::default(), CONFIG),
        };
        let (Some(config), Some(tokenizer)) = (text(config_name), text(TOKENIZER)) else {
            bail!("it holds another architecture: embedding text needs a BERT and its tokenizer")
        };
        for (i, layer) in settings.head.layers.iter_mut().enumerate() {
            let [weight, bias] = vector_names(i);
            (layer.weight, layer.bias) = (vector(&weight)?, vector(&bias)?);
        }
        let length = if let Some(json) = text(SENTENCE_CONFIG) {
            Json::parse(SENTENCE_CONFIG, json)?.get("max_seq_length")?
        } else {
            refuse_task_head(&Json::parse(CONFIG, config)?)?;
            None
        };
        Self::new(config.to_owned(), tokenizer.to_owned(), length, settings)
    }

    /// The names and texts to save beside the weights.
    pub fn texts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let mut texts = vec![
            (TOKENIZER, &*self.tokenizer_json),
            (SENTENCE_CONFIG, &*self.sentence_json),
        ];
        match &self.settings_json {
            Some(settings) => texts.extend([
                (CONFIG, NEEDS_SETTINGS),
                (ENCODER, &*self.config_json),
                (SETTINGS, &**settings),
            ]),
            None => texts.push((CONFIG, &self.config_json)),
        }
        texts.into_iter()
    }

    /// The names and values to save as tensors of rank 1: the weights of any Dense modules.
    pub fn vectors(&self) -> impl Iterator<Item = (String, &[f32])> {
        let layers = self.settings.head.layers.iter().enumerate();
        layers.flat_map(|(i, layer)| {
            vector_names(i)
                .into_iter()
                .zip([&*layer.weight, &*layer.bias])
        })
    }

    /// [`Batch::pack`], with the positions that this model gives to tokens. A RoBERTa needs it.
    ///
    /// # Errors
    /// As that.
    pub fn pack(&self, sentences: &[impl AsRef<[u32]>]) -> Result<Batch> {
        self.positions.pack(sentences, &[], &self.config)
    }

    /// The embeddings of a batch's sentences, each of length 1, one after another. They are pooled
    /// from the states of `encoder`, and go through any further layers, as this model asks.
    ///
    /// # Errors
    /// If `encoder` fails.
    pub fn embed(&self, encoder: &dyn Encoder, batch: &Batch) -> Result<Vec<f32>> {
        let head = &self.settings.head;
        if *head == Head::default() {
            encoder.embed(batch)
        } else {
            head.apply(
                &encoder.token_states(batch)?,
                self.config.hidden_size,
                batch,
            )
        }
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
        let settings_json =
            (settings != Settings::default()).then(|| serde_json::to_string(&settings));
        Ok(Self {
            config,
            max_tokens,
            positions,
            settings,
            tokenizer_json,
            config_json,
            sentence_json: json!({ "max_seq_length": max_tokens }).to_string(),
            settings_json: settings_json.transpose()?,
        })
    }
}

fn vector_names(layer: usize) -> [String; 2] {
    ["weight", "bias"].map(|part| format!("dense.{layer}.{part}"))
}
