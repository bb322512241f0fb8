//! The command line, and the way from its texts to printed results.

use std::ffi::OsString;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;

use super::head::dot;
use super::metadata::Metadata;
use super::report::{Query, Report};
use super::tokenizer::Tokenizer;
use super::{Batch, Config};
use crate::cli::{self, ModelArgs, warn};
use crate::model::{self, Description, Models, Open};
use crate::text::input::{Input, SAMPLE_QUERY, SAMPLES, Sink};
use crate::text::tally::Tally;

const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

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
}

/// Runs the program called `name` on this process's arguments.
pub fn main(name: &'static str, open: Open<Config, Batch>) -> ExitCode {
    cli::finish(run(cli::parse(name), open))
}

fn run(mut args: Args, open: Open<Config, Batch>) -> Result<()> {
    args.model.check(&Metadata::SAVED)?;
    if args.texts.is_empty() && args.file.is_none() {
        args.texts = SAMPLES.map(OsString::from).into();
        args.query.get_or_insert_with(|| SAMPLE_QUERY.into());
    }
    let mut input = Input::open(args.file.as_deref(), args.texts)?;
    // A tokenizer can take a second to parse, so calibration's is kept.
    let mut parsed = None;
    let (metadata, mut models) = model::load(&args.model, DEFAULT_MODEL, open, |metadata| {
        sample(metadata, parsed.insert(Tokenizer::new(metadata).ok()?))
    })?;
    let mut tokenizer = parsed.map_or_else(|| Tokenizer::new(&metadata), Ok)?;
    let mut query = None;
    if let Some(text) = args.query {
        let prompts = &metadata.settings.prompts;
        let ids = encode(&tokenizer.with_prompt(&prompts.query), "the query", &text)?;
        tokenizer = tokenizer.with_prompt(&prompts.document);
        if let Some(name) = &metadata.settings.similarity {
            bail!("cannot rank: the model's similarity_fn_name is {name:?}, not \"cosine\"");
        }
        let batch = metadata.pack(&[ids])?;
        let embedding = metadata.embed(&models.run_main(&batch)?, &batch)?;
        query = Some(Query { text, embedding });
    }
    let mut pipeline = Pipeline {
        metadata,
        models,
        tokenizer,
        report: Report::new(args.model.json, query, args.top.get()),
        texts: Vec::new(),
        sentences: Vec::new(),
        cosines: Tally::EMPTY,
    };
    cli::until_closed(|| {
        input.feed(&mut pipeline)?;
        pipeline.report.finish()?;
        let Tally { count, lowest, .. } = pipeline.cosines;
        if let Some(costs) = pipeline.models.costs(count) {
            let mean = pipeline.cosines.mean();
            let agreement = format!(
                "cosine between int8 and f32: mean {mean:.4}, lowest {lowest:.4} of {count}"
            );
            args.model.print_comparison(&agreement, costs)?;
        }
        Ok(())
    })?;
    input.finish()
}

/// What a model is calibrated on. One that cannot read it goes without, and any fault of its own shows on the user's texts.
fn sample(metadata: &Metadata, tokenizer: &Tokenizer) -> Option<Batch> {
    let tokens = tokenizer.encode(crate::text::CALIBRATION).ok()?;
    metadata.pack(&[tokens.ids]).ok()
}

/// Gathers texts into batches, and passes their embeddings on to the report.
struct Pipeline {
    metadata: Metadata,
    models: Models<Batch>,
    tokenizer: Tokenizer,
    report: Report,
    texts: Vec<String>,
    sentences: Vec<Vec<u32>>,
    /// Between int8's embeddings and f32's.
    cosines: Tally,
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
        let batch = self.metadata.pack(&std::mem::take(&mut self.sentences))?;
        let (states, float) = self.models.run(&batch)?;
        let embeddings = self.metadata.embed(&states, &batch)?;
        let width = embeddings.len() / self.texts.len();
        if let Some(float) = float {
            let exact = self.metadata.embed(&float, &batch)?;
            for (quantized, exact) in embeddings.chunks(width).zip(exact.chunks(width)) {
                self.cosines.add(dot(quantized, exact));
            }
        }
        for (text, embedding) in self.texts.drain(..).zip(embeddings.chunks(width)) {
            self.report.add(text, embedding)?;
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
