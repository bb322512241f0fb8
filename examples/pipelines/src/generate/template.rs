//! A model's chat template, rendered as transformers renders it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};
use serde::{Deserialize, Serialize};

use crate::hub::Source;
use crate::json::{Json, read_text};
use crate::text::tokenizer_config::content;

/// A real template takes a few hundred steps for one message.
const MAX_STEPS: u64 = 1_000_000;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    source: String,
    /// Such as `bos_token`.
    tokens: BTreeMap<String, String>,
}

impl Template {
    /// The model's, if it has one. `config` is its `tokenizer_config.json`.
    pub fn fetch(model: &Source, config: &Json) -> Result<Option<Self>> {
        let source = match (
            model.optional_file("chat_template.jinja")?,
            config.value["chat_template"].as_array(),
        ) {
            // Jinja reads any line end as a line feed.
            (Some(path), _) => Some(read_text(&path)?.replace("\r\n", "\n")),
            (None, Some(named)) => {
                let default = named.iter().find(|template| template["name"] == "default");
                let text = default.and_then(|template| template["template"].as_str());
                Some(
                    text.with_context(|| {
                        format!("{}: no chat_template is called default", config.name)
                    })?
                    .to_owned(),
                )
            }
            (None, None) => config.get("chat_template")?,
        };
        let names = config.keys().filter(|key| key.ends_with("_token"));
        let tokens =
            names.filter_map(|key| Some((key.to_owned(), content(&config.value[key])?.to_owned())));
        Ok(source.map(|source| Self {
            source,
            tokens: tokens.collect(),
        }))
    }

    /// The text in which a user says `prompt`, up to where the answer starts.
    pub fn render(&self, prompt: &str) -> Result<String> {
        let mut jinja = Environment::new();
        jinja.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()?,
        );
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.set_fuel(Some(MAX_STEPS));
        jinja.add_function("raise_exception", |why: String| {
            Err::<Value, _>(Error::new(ErrorKind::InvalidOperation, why))
        });
        for (name, token) in &self.tokens {
            jinja.add_global(name.as_str(), token.as_str());
        }
        let (messages, none) = (
            vec![context!(role => "user", content => prompt)],
            Value::from(()),
        );
        let chat = context!(messages, add_generation_prompt => true, tools => none.clone(), documents => none);
        jinja
            .render_str(&self.source, chat)
            .context("cannot apply the model's chat template; --raw does without it")
    }
}
