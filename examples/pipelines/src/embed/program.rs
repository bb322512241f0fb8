//! The command line, and the way from its texts to printed results.

use std::ffi::OsString;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use quantlane_example_support::destination::Kind;

use super::Framework;
use super::models::Models;
use super::report::{Query, Report};
use super::tokenizer::Tokenizer;
use crate::cli::{self, ModelArgs, warn};
use crate::text::input::{Input, SAMPLE_QUERY, SAMPLES, Sink};

const SAVED: Kind = Kind {
    name: "a sentence model written by --save",
    model: true,
    // A reranker and a language model have a tokenizer too, and other programs' models a config.
    tensors: &["tokenizer.json", "config.json", "positions"],
};

/// Embeds text with an int8 BERT or RoBERTa, by default sentence-transformers/all-MiniLM-L6-v2.
///
/// With no text, ranks a few built-in sentences. Text past the model's length is cut, with a
/// warning. Invalid text is named and skipped, and the exit status is then 1.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The texts to embed
    #[arg(value_name = "TEXT")]
    texts: Vec<OsString>,
    /// Read one text a line, in UTF-8 or UTF-16, skipping blank lines; - is standard input
    #[arg(long, conflicts_with = "texts")]
    file: Option<PathBuf>,
    /// Rank the texts by similarity to this one; with --json, add a "similarity" to each line
    #[arg(long, value_name = "TEXT")]
    query: Option<String>,
    /// How many of the ranked texts to keep
    #[arg(
        long,
        value_name = "N",
        default_value = "10",
        requires = "query",
        conflicts_with = "json"
    )]
    top: NonZeroUsize,
    #[command(flatten)]
    model: ModelArgs,
    /// Let --save overwrite a file that holds something other than such a model
    #[arg(long, requires = "save")]
    force: bool,
}

/// Runs the program called `name` on this process's arguments.
pub fn main<F: Framework>(name: &'static str) -> ExitCode {
    cli::finish(run::<F>(cli::parse(name)))
}

fn run<F: Framework>(mut args: Args) -> Result<()> {
    args.model.check(&SAVED, args.force)?;
    if args.texts.is_empty() && args.file.is_none() {
        args.texts = SAMPLES.map(OsString::from).into();
        args.query.get_or_insert_with(|| SAMPLE_QUERY.into());
    }
    let mut input = Input::open(args.file.as_deref(), std::mem::take(&mut args.texts))?;
    let models = Models::load::<F>(&args.model).map_err(|error| args.model.name_once(error))?;
    let mut pipeline = Pipeline::new(models, &args)?;
    cli::until_closed(|| {
        input.feed(&mut pipeline)?;
        pipeline.report.finish()?;
        if let Some(comparison) = &pipeline.models.comparison {
            args.model.print_summary(comparison)?;
        }
        Ok(())
    })?;
    input.finish()
}

/// Gathers texts into batches, and passes their embeddings on to the report.
struct Pipeline {
    models: Models,
    tokenizer: Tokenizer,
    report: Report,
    texts: Vec<String>,
    sentences: Vec<Vec<u32>>,
}

impl Pipeline {
    fn new(models: Models, args: &Args) -> Result<Self> {
        let tokenizer = Tokenizer::new(&models.metadata, args.query.is_some())?;
        let mut query = None;
        if let Some(text) = args.query.clone() {
            let embedding =
                models.embed_query(&encode(&tokenizer.for_query(), "the query", &text)?)?;
            query = Some(Query { text, embedding });
        }
        Ok(Self {
            models,
            tokenizer,
            report: Report::new(args.model.json, query, args.top.get()),
            texts: Vec::new(),
            sentences: Vec::new(),
        })
    }
}

impl Sink for Pipeline {
    fn add(&mut self, place: &dyn Display, text: String) -> Result<usize> {
        self.sentences.push(encode(&self.tokenizer, place, &text)?);
        self.texts.push(text);
        Ok(self.sentences.iter().map(Vec::len).sum())
    }

    fn flush(&mut self) -> Result<()> {
        if self.texts.is_empty() {
            return Ok(());
        }
        let embeddings = self.models.embed(&self.sentences)?;
        self.sentences.clear();
        for (text, embedding) in self.texts.drain(..).zip(embeddings) {
            self.report.add(text, &embedding)?;
        }
        Ok(self.report.flush()?)
    }
}

fn encode(tokenizer: &Tokenizer, place: impl Display, text: &str) -> Result<Vec<u32>> {
    let tokens = tokenizer
        .encode(text)
        .with_context(|| format!("cannot tokenize {place}"))?;
    if tokens.cut {
        warn(format_args!(
            "{place} is cut to the model's {} tokens",
            tokens.ids.len()
        ));
    }
    Ok(tokens.ids)
}
