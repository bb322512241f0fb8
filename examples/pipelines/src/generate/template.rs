//! A model's chat template, rendered as transformers renders it.

use std::env;

use anyhow::{Context, Result};
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, ErrorKind, Value, context};
use serde::{Deserialize, Serialize};

use crate::hub::Source;
use crate::json::{Json, read_text};
use crate::text::named_tokens::NamedTokens;

/// A real template takes a few hundred steps for one message.
const MAX_STEPS: u64 = 1_000_000;

/// Tells a template the time.
pub type Clock = fn() -> Result<ZonedDateTime>;

/// The local time, unless `SOURCE_DATE_EPOCH` fixes one in UTC.
pub fn now() -> Result<ZonedDateTime> {
    let Some(value) = env::var_os("SOURCE_DATE_EPOCH").filter(|value| !value.is_empty()) else {
        return Ok(ZonedDateTime::now());
    };
    let seconds = value.to_str().and_then(|value| value.parse().ok());
    let time = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok());
    let time = time.with_context(|| {
        format!("SOURCE_DATE_EPOCH is {value:?}, not a date in whole seconds since 1970")
    })?;
    Ok(time.to_zoned_datetime(TimeZone::UTC))
}

/// The same time on any day.
pub fn stopped() -> Result<ZonedDateTime> {
    Ok(Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC))
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    source: String,
    /// Such as `bos_token`.
    tokens: NamedTokens,
}

impl Template {
    /// The model's, if it has one. `config` is its `tokenizer_config.json`.
    pub fn fetch(model: &Source, config: &Json, tokens: NamedTokens) -> Result<Option<Self>> {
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
        Ok(source.map(|source| Self { source, tokens }))
    }

    /// The text in which a user says `prompt`, up to where the answer starts. The `clock` is read
    /// only by a template that asks for the date.
    pub fn render(&self, prompt: &str, clock: Clock) -> Result<String> {
        let syntax = SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()?;
        let source = without_generation_tags(&self.source, syntax.clone());
        let mut jinja = Environment::new();
        jinja.set_syntax(syntax);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.set_fuel(Some(MAX_STEPS));
        jinja.add_function("raise_exception", |why: String| {
            Err::<Value, _>(Error::new(ErrorKind::InvalidOperation, why))
        });
        jinja.add_function("strftime_now", move |format: &str| {
            strftime(clock, format)
                .map_err(|why| Error::new(ErrorKind::InvalidOperation, format!("{why:#}")))
        });
        jinja.add_filter("tojson", to_json);
        for (name, token) in &self.tokens {
            jinja.add_global(name.as_str(), token.as_str());
        }
        let (messages, none) = (
            vec![context!(role => "user", content => prompt)],
            Value::from(()),
        );
        let chat = context!(messages, add_generation_prompt => true, tools => none.clone(), documents => none);
        jinja
            .render_str(&source, chat)
            .context("cannot apply the model's chat template; --raw does without it")
    }
}

/// `{% generation %}` marks the assistant's words for training. All that it does to the text is to
/// open a scope, as `{% with %}` does.
fn without_generation_tags(source: &str, syntax: SyntaxConfig) -> String {
    let (mut text, mut copied, mut starts_tag) = (String::new(), 0, false);
    // Rendering reports a mistake in the syntax.
    for (token, span) in tokenize(source, false, syntax).map_while(Result::ok) {
        if starts_tag && let Token::Ident(name @ ("generation" | "endgeneration")) = token {
            text += &source[copied..span.start_offset as usize];
            text += &name.replace("generation", "with");
            copied = span.end_offset as usize;
        }
        starts_tag = matches!(token, Token::BlockStart);
    }
    text + &source[copied..]
}

fn strftime(clock: Clock, format: &str) -> Result<String> {
    let config = Config::new().custom(PosixCustom::new());
    Ok(BrokenDownTime::from(&clock()?).to_string_with_config(&config, format)?)
}

/// Jinja's filter, without the escapes that make it safe in HTML.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(Error::new(
            ErrorKind::InvalidOperation,
            "tojson's ensure_ascii is not supported",
        ));
    }
    let json = minijinja::filters::tojson(value, None, options)?.to_string();
    // Between escaped backslashes, every backslash starts an escape.
    let parts = json.split(r"\\").map(|part| {
        ["<", ">", "&", "'"]
            .iter()
            .fold(part.to_owned(), |part, plain| {
                part.replace(&format!(r"\u{:04x}", plain.as_bytes()[0]), plain)
            })
    });
    Ok(Vec::from_iter(parts).join(r"\\"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each right side is what Jinja gives, as transformers sets it up.
    #[test]
    fn what_transformers_adds_to_jinja_is_rendered() {
        for (source, expected) in [
            (
                "a\n  {% generation %}\nb\n  {% endgeneration %}\nc",
                "a\nb\nc",
            ),
            ("é {%- generation -%} b {%-endgeneration-%} c", "ébc"),
            (
                "{% set x = 1 %}{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}",
                "21",
            ),
            (
                "{{ '{% generation %}' }}{% set generation = 1 %}{{ generation }}",
                "{% generation %}1",
            ),
            (
                "{{ strftime_now('%d %b %Y, %B %-d, %A %H:%M, %x') }}",
                "01 Jan 1970, January 1, Thursday 00:00, 01/01/70",
            ),
            (
                "{{ messages | tojson }}",
                r#"[{"role": "user", "content": "<é> & 'a' \\u003c"}]"#,
            ),
            (
                "{{ [1] | tojson(indent=1, ensure_ascii=false) }}",
                "[\n 1\n]",
            ),
        ] {
            let template = Template {
                source: source.into(),
                tokens: NamedTokens::new(),
            };
            let text = template.render(r"<é> & 'a' \u003c", stopped);
            assert_eq!(text.unwrap(), expected);
        }
    }
}
