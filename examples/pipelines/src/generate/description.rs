//! A language model's configuration, tokenizer and chat template.

use std::path::Path;

use anyhow::{Context, Error, Result, bail};
use quantlane::ModelFile;
use quantlane_example_support::destination::Kind;
use serde::{Deserialize, Serialize};
use tokenizers::Tokenizer;

use super::sampler::Limits;
use super::template::{self, Clock, Template};
use super::{LlamaConfig, Tokens};
use crate::hub::Source;
use crate::json::{CONFIG, Json};
use crate::model::Description;
use crate::text::tokenizer_config::{TOKENIZER, TOKENIZER_CONFIG, TokenizerConfig};

/// A saved model has its [`Settings`] under this name.
const SETTINGS: &str = "generator.json";

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    /// The model's `config.json`.
    config: serde_json::Value,
    split_special_tokens: bool,
    template: Option<Template>,
    /// The tokens that end an answer.
    pub(super) ends: Vec<u32>,
    pub(super) limits: Limits,
}

pub(super) struct Generator {
    pub(super) settings: Settings,
    pub(super) config: LlamaConfig,
    pub(super) tokenizer: Tokenizer,
    tokenizer_json: String,
}

/// The texts on which the program calibrates the model at `source`.
///
/// # Errors
/// If the program would refuse that model.
pub fn calibration(source: &Source) -> Result<Vec<Tokens>> {
    Generator::fetch(source)?.samples()
}

impl Generator {
    fn new(settings: Settings, tokenizer_json: String) -> Result<Self> {
        let config = LlamaConfig::from_json(&Json {
            name: CONFIG.into(),
            value: settings.config.clone(),
        })?;
        let tokenizer = crate::text::tokenizer(&tokenizer_json, settings.split_special_tokens)?;
        Ok(Self {
            settings,
            config,
            tokenizer,
            tokenizer_json,
        })
    }

    /// The tokens of `text`, with or without the `special` ones that the tokenizer puts around it.
    pub(super) fn encode(&self, text: &str, special: bool) -> Result<Vec<u32>> {
        let tokens = self
            .tokenizer
            .encode_fast(text, special)
            .map_err(Error::from_boxed)
            .context("cannot tokenize the text")?;
        let words = self.config.vocab_size;
        if let Some(id) = tokens.get_ids().iter().find(|&&id| id as usize >= words) {
            bail!("token {id} is outside the model's vocabulary of {words}");
        }
        Ok(tokens.get_ids().to_vec())
    }

    /// The tokens of `prompt` in the chat template, which writes the special ones itself.
    pub(super) fn encode_chat(&self, prompt: &str, clock: Clock) -> Result<Vec<u32>> {
        let template =
            self.settings.template.as_ref().context(
                "the model has no chat template: give --raw to have it continue the prompt",
            )?;
        self.encode(&template.render(prompt, clock)?, false)
    }

    /// A chat's own tokens excite other channels than prose does, so there is one of each.
    pub(super) fn samples(&self) -> Result<Vec<Tokens>> {
        // The weights must not depend on the day on which they are quantized.
        let chat = self
            .encode_chat(
                "Explain in two sentences why the sky is blue.",
                template::stopped,
            )
            .ok();
        let sample = |mut ids: Vec<u32>| {
            ids.truncate(self.config.max_position_embeddings);
            Tokens {
                start: 0,
                rows: ids.len(),
                ids,
            }
        };
        let texts = [self.encode(crate::text::CALIBRATION, true)?]
            .into_iter()
            .chain(chat);
        Ok(texts.filter(|ids| !ids.is_empty()).map(sample).collect())
    }
}

impl Description for Generator {
    type Config = LlamaConfig;
    const SAVED: Kind = Kind {
        name: "a language model written by --save",
        model: true,
        tensors: &[SETTINGS],
    };

    fn fetch(source: &Source) -> Result<Self> {
        let json = Json::fetch(source, CONFIG)?;
        // A wrong kind of model is the thing to report, not the files that it lacks.
        LlamaConfig::from_json(&json)?;
        source.refuse_adapter()?;
        let generation = Json::fetch_optional(source, "generation_config.json")?;
        // Older models keep these settings among the others.
        let generation = if generation.exists() {
            &generation
        } else {
            &json
        };
        let ends = match generation.value["eos_token_id"].is_array() {
            true => generation.require("eos_token_id")?,
            false => Vec::from_iter(generation.get::<u32>("eos_token_id")?),
        };
        let text = Json::fetch_optional(source, TOKENIZER_CONFIG)?;
        let TokenizerConfig {
            json: tokenizer,
            split_special_tokens,
            named_tokens,
            ..
        } = TokenizerConfig::fetch_as_written(source, &text, &json)?;
        let eos_token = named_tokens.get("eos_token").cloned();
        let (template, limits) = (
            Template::fetch(source, &text, named_tokens)?,
            Limits::new(generation)?,
        );
        let mut model = Self::new(
            Settings {
                config: json.value.clone(),
                split_special_tokens,
                template,
                ends,
                limits,
            },
            tokenizer,
        )?;
        // A model that was tuned to chat often keeps its base's ids, and ends its turn with this.
        let end = eos_token.and_then(|token| model.tokenizer.token_to_id(&token));
        let ends = &mut model.settings.ends;
        ends.extend(end.filter(|end| !ends.contains(end)));
        Ok(model)
    }

    fn from_saved(file: &mut ModelFile) -> Result<Self> {
        Self::new(
            serde_json::from_str(file.text(SETTINGS)?)?,
            file.text(TOKENIZER)?.to_owned(),
        )
    }

    fn insert_into(&self, _: &LlamaConfig, file: &mut ModelFile) -> Result<()> {
        file.insert_text(SETTINGS, &serde_json::to_string(&self.settings)?)?;
        Ok(file.insert_text(TOKENIZER, &self.tokenizer_json)?)
    }

    fn config(&self, _: &ModelFile) -> Result<LlamaConfig> {
        Ok(self.config.clone())
    }

    fn read_checkpoint(&self, path: &Path) -> Result<ModelFile> {
        self.config.read_checkpoint(path)
    }
}
