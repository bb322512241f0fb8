//! The command line, and the way from its texts to printed results.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};
use quantlane_example_support::destination::Kind;

use super::Framework;
use super::lines::{Lines, MAX_LINE_BYTES};
use super::models::Models;
use super::report::{Query, Report};
use super::tokenizer::Tokenizer;
use crate::cli::{self, ModelArgs, warn};

/// A batch ends once it has this many tokens: enough rows to keep a matmul busy, and few enough
/// for the activations to stay in cache.
const BATCH_TOKENS: usize = 512;

const SAVED: Kind = Kind {
    name: "a sentence model written by --save",
    model: true,
    tensors: &["tokenizer.json"],
};

const SAMPLE_QUERY: &str = "How can I make my neural network run faster?";
const SAMPLES: [&str; 5] = [
    "The cat fell asleep on the warm windowsill.",
    "Quantizing a model to 8-bit integers speeds up inference.",
    "She runs five kilometres every morning.",
    "Vector instructions let a processor do many multiplications at once.",
    "Knead the dough and let it rise for an hour.",
];

/// Embeds text with an int8 BERT, by default sentence-transformers/all-MiniLM-L6-v2.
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
    let args = Args::from_arg_matches(&Args::command().name(name).get_matches());
    cli::finish(run::<F>(args.unwrap_or_else(|error| error.exit())))
}

fn run<F: Framework>(mut args: Args) -> Result<()> {
    args.model.check(&SAVED, args.force)?;
    if args.texts.is_empty() && args.file.is_none() {
        args.texts = SAMPLES.map(OsString::from).into();
        args.query.get_or_insert_with(|| SAMPLE_QUERY.into());
    }
    // Opened first, so that a mistyped path costs no download.
    let file = args.file.as_deref().map(open).transpose()?;

    let models = Models::load::<F>(&args.model).map_err(|error| args.model.name_once(error))?;
    let mut pipeline = Pipeline::new(models, &args)?;
    if let Some((name, lines)) = file {
        pipeline.add_lines(&name, lines)?;
    }
    for (number, text) in (1..).zip(args.texts) {
        pipeline.add(format_args!("text {number}"), text.into_string().ok())?;
    }
    pipeline.finish(&args.model)
}

fn open(path: &Path) -> Result<(String, Lines<'static>)> {
    let (name, source): (_, io::Result<Box<dyn Read>>) = if path == "-" {
        ("standard input".into(), Ok(Box::new(io::stdin())))
    } else {
        (
            path.display().to_string(),
            File::open(path).map(|file| Box::new(file) as _),
        )
    };
    let lines = source
        .and_then(Lines::new)
        .with_context(|| format!("cannot read {name}"))?;
    Ok((name, lines))
}

/// Gathers texts into batches, and passes their embeddings on to the report.
struct Pipeline {
    models: Models,
    tokenizer: Tokenizer,
    report: Report,
    texts: Vec<String>,
    sentences: Vec<Vec<u32>>,
    seen: u64,
    skipped: u64,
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
            seen: 0,
            skipped: 0,
        })
    }

    fn add_lines(&mut self, name: &str, mut lines: Lines) -> Result<()> {
        while let Some(line) = lines
            .next_line()
            .with_context(|| format!("cannot read {name}"))?
        {
            let place = format_args!("line {} of {name}", line.number);
            if line.cut && line.text.is_some() {
                warn(format_args!(
                    "{place} is read only up to {MAX_LINE_BYTES} bytes"
                ));
            }
            self.add(place, line.text)?;
            // A program at the other end of a pipe may be waiting for its answer.
            if !lines.has_line_ready() {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Takes the text found at `place`, or `None` if that is not valid text.
    fn add(&mut self, place: impl Display, text: Option<String>) -> Result<()> {
        self.seen += 1;
        let Some(text) = text else {
            warn(format_args!(
                "{place} is skipped: it is not text in UTF-8, or in UTF-16 with a byte-order mark"
            ));
            self.skipped += 1;
            return Ok(());
        };
        self.sentences.push(encode(&self.tokenizer, place, &text)?);
        self.texts.push(text);
        if self.sentences.iter().map(Vec::len).sum::<usize>() >= BATCH_TOKENS {
            self.flush()?;
        }
        Ok(())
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

    fn finish(mut self, args: &ModelArgs) -> Result<()> {
        self.flush()?;
        self.report.finish()?;
        if let Some(comparison) = &self.models.comparison {
            args.print_summary(comparison)?;
        }
        if self.seen == 0 {
            warn("the input has no text");
        }
        ensure!(
            self.skipped == 0,
            "skipped {} of {} texts",
            self.skipped,
            self.seen
        );
        Ok(())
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
