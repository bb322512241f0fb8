//! The command line, and the way from its texts to printed scores.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use serde::Serialize;
use tokenizers::Encoding;

use super::description::CrossEncoder;
use crate::cli::{self, ModelArgs, warn};
use crate::embed::{Batch, Config};
use crate::model::{self, Description, Models, Open};
use crate::text::input::{Input, SAMPLE_QUERY, SAMPLES, Sink};
use crate::text::ranking::Ranking;
use crate::text::tally::Tally;

const DEFAULT_MODEL: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";

/// Ranks texts for a query with an int8 cross-encoder, by default
/// cross-encoder/ms-marco-MiniLM-L6-v2.
///
/// With no text, ranks a few built-in sentences. A query and a text that are past the model's length
/// together are cut, with a warning. Invalid text is named and skipped, and the exit status is then 1.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The texts to rank
    #[arg(value_name = "TEXT", requires = "query")]
    texts: Vec<OsString>,
    /// Read one text a line, in UTF-8 or UTF-16, skipping blank lines; - is standard input
    #[arg(long, conflicts_with = "texts", requires = "query")]
    file: Option<PathBuf>,
    /// What the texts should answer
    #[arg(long, value_name = "TEXT")]
    query: Option<String>,
    /// How many of the best texts to print; --json prints every text's score
    #[arg(long, value_name = "N", default_value = "10", conflicts_with = "json")]
    top: NonZeroUsize,
    #[command(flatten)]
    model: ModelArgs,
}

/// Runs the program called `name` on this process's arguments.
pub fn main(name: &'static str, open: Open<Config, Batch>) -> ExitCode {
    cli::finish(run(cli::parse(name), open))
}

fn run(mut args: Args, open: Open<Config, Batch>) -> Result<()> {
    args.model.check(&CrossEncoder::SAVED)?;
    if args.texts.is_empty() && args.file.is_none() {
        args.texts = SAMPLES.map(OsString::from).into();
    }
    let mut input = Input::open(args.file.as_deref(), args.texts)?;
    let (description, models) = model::load(&args.model, DEFAULT_MODEL, open, |_| None)?;
    let mut scorer = Scorer {
        description,
        models,
        query: args.query.as_deref().unwrap_or(SAMPLE_QUERY),
        ranking: (!args.model.json).then(|| Ranking::new(args.top.get())),
        texts: Vec::new(),
        pairs: Vec::new(),
        errors: Tally::EMPTY,
    };
    cli::until_closed(|| {
        input.feed(&mut scorer)?;
        if let Some(ranking) = scorer.ranking {
            ranking.write(io::stdout().lock(), "Best for", scorer.query)?;
        }
        let Tally { count, highest, .. } = scorer.errors;
        if let Some(costs) = scorer.models.costs(count).filter(|_| count > 0) {
            let mean = scorer.errors.mean();
            let agreement = format!(
                "int8's logit is off f32's by {mean:.4} on average, and {highest:.4} at most, of {count}"
            );
            args.model.print_comparison(&agreement, costs)?;
        }
        Ok(())
    })?;
    input.finish()
}

/// Gathers texts into batches, and prints or ranks their scores.
struct Scorer<'a> {
    description: CrossEncoder,
    models: Models<Batch>,
    query: &'a str,
    /// Absent with `--json`.
    ranking: Option<Ranking>,
    texts: Vec<String>,
    pairs: Vec<Encoding>,
    /// How far int8's scores have been from f32's.
    errors: Tally,
}

#[derive(Serialize)]
struct Record<'a> {
    input: &'a str,
    score: f32,
}

impl Sink for Scorer<'_> {
    fn add(&mut self, place: &dyn Display, text: String) -> Result<usize> {
        let (pair, cut) = self
            .description
            .encode(self.query, &text)
            .with_context(|| format!("cannot tokenize {place}"))?;
        if cut {
            warn(format_args!(
                "the query and {place} are cut to the model's {} tokens",
                pair.len()
            ));
        }
        self.pairs.push(pair);
        self.texts.push(text);
        Ok(self.pairs.iter().map(Encoding::len).sum())
    }

    fn flush(&mut self) -> Result<()> {
        if self.texts.is_empty() {
            return Ok(());
        }
        let (scores, exact) = self.models.run(&self.description.pack(&self.pairs)?)?;
        self.pairs.clear();
        for (score, exact) in scores.iter().zip(exact.iter().flatten()) {
            self.errors.add(f64::from(score - exact).abs());
        }
        let mut out = BufWriter::new(io::stdout().lock());
        for (text, score) in self.texts.drain(..).zip(scores) {
            match &mut self.ranking {
                Some(ranking) => ranking.add(score, text),
                None => writeln!(
                    out,
                    "{}",
                    serde_json::to_string(&Record {
                        input: &text,
                        score
                    })?
                )?,
            }
        }
        Ok(out.flush()?)
    }
}
