//! The command line, and the way from its prompt to a printed answer.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use quantlane_example_support::printable;
use serde_json::json;

use super::corpus::{Corpus, Text};
use super::description::Generator;
use super::perplexity::{self, Score, WINDOW};
use super::sampler::{Sampler, likeliest};
use super::stream::Stream;
use super::{LlamaConfig, Tokens, template};
use crate::cli::{self, ModelArgs, warn};
use crate::model::{Description, Found, Models, Open};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const SAMPLE_PROMPT: &str = "What is the capital of France?";
const MAX_TOKENS: usize = 256;

/// A prompt is prefilled this many tokens at a time, which bounds the memory and changes no bit.
const PREFILL_TOKENS: usize = 256;

/// Streams an answer from an int8 Llama, by default HuggingFaceTB/SmolLM2-135M-Instruct.
///
/// It writes the same tokens on every CPU and with any number of threads. A chat template that asks
/// for the date gets today's, unless SOURCE_DATE_EPOCH fixes one in seconds since 1970.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// What to ask [default: a built-in question]
    prompt: Option<String>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long)]
    raw: bool,
    /// Draw tokens at this temperature; 0 always takes the likeliest
    #[arg(long, value_name = "T", default_value = "0", value_parser = temperature, allow_negative_numbers = true)]
    temperature: f64,
    /// Seed those draws
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Stop after this many tokens [default: 256]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Score this plain text instead, in windows of 512 tokens; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "temperature", "seed", "max_tokens"])]
    perplexity: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
}

fn temperature(text: &str) -> Result<f64> {
    let value: f64 = text.parse()?;
    ensure!(
        value.is_finite() && value >= 0.0,
        "it is negative or not finite"
    );
    Ok(value)
}

/// Runs the program called `name` on this process's arguments.
pub fn main(name: &'static str, open: Open<LlamaConfig, Tokens>) -> ExitCode {
    let args: Args = cli::parse(name);
    cli::finish(cli::until_closed(|| {
        args.model.check(&Generator::SAVED)?;
        match &args.perplexity {
            Some(path) => score(&args.model, path, open),
            None => answer(&args, open),
        }
    }))
}

fn find(args: &ModelArgs) -> Result<Found<Generator>> {
    Found::new(args.source(DEFAULT_MODEL)?).map_err(|error| args.name_once(error))
}

fn load(
    found: &Found<Generator>,
    args: &ModelArgs,
    open: Open<LlamaConfig, Tokens>,
) -> Result<Models<Tokens>> {
    let samples = found.description.samples()?;
    found
        .load(args, open, &mut samples.into_iter())
        .map_err(|error| args.name_once(error))
}

fn score(args: &ModelArgs, path: &Path, open: Open<LlamaConfig, Tokens>) -> Result<()> {
    let text = Text::open(path)?;
    let found = find(args)?;
    let generator = &found.description;
    let mut corpus = Corpus::new(text, |text: &str| generator.encode(text, false));
    let first = corpus.take(WINDOW.min(generator.config.max_position_embeddings))?;
    ensure!(
        first.len() > 1,
        "{} has {} tokens, but a score needs two in a window",
        path.display(),
        first.len()
    );
    let mut models = load(&found, args, open)?;
    let Score {
        tokens,
        perplexity,
        float,
    } = perplexity::score(&mut models, first, &mut corpus)?;
    match args.json {
        true => writeln!(
            io::stdout(),
            r#"{{"tokens":{tokens},"perplexity":{}}}"#,
            json!(perplexity)
        )?,
        false => writeln!(
            io::stdout(),
            "perplexity {perplexity:.4} over {tokens} tokens"
        )?,
    }
    if let Some((float, costs)) = float.zip(models.costs(tokens)) {
        let change = 100.0 * (perplexity / float - 1.0);
        let agreement =
            format!("perplexity {perplexity:.4} in int8, {float:.4} in f32 ({change:+.2}%)");
        args.print_comparison(&agreement, costs)?;
    }
    Ok(())
}

fn answer(args: &Args, open: Open<LlamaConfig, Tokens>) -> Result<()> {
    let (found, prompt) = (
        find(&args.model)?,
        args.prompt.as_deref().unwrap_or(SAMPLE_PROMPT),
    );
    let mut ids = match args.raw {
        true => found.description.encode(prompt, true)?,
        false => found.description.encode_chat(prompt, template::now)?,
    };
    let (asked, context) = (ids.len(), found.description.config.max_position_embeddings);
    ensure!(asked > 0, "the prompt has no tokens to continue");
    ensure!(
        asked < context,
        "the prompt has {asked} tokens, which leaves no room for an answer in the model's context of {context}"
    );
    let limits = found.description.settings.limits.clone();
    let mut sampler = Sampler::new(args.temperature, args.seed, limits)?;
    let mut models = load(&found, &args.model, open)?;
    let Generator {
        settings,
        tokenizer,
        ..
    } = &found.description;

    let mut stream = Stream::new(tokenizer);
    let mut printer = Printer {
        text: String::new(),
        live: !args.model.json,
    };
    // A word's leading space shows only after another word.
    if args.raw {
        for &id in &ids {
            stream.add(id)?;
        }
        stream.flush()?;
    }
    let (mut seen, mut steps, mut agreed) = (0, 0, 0);
    while ids.len() - asked < args.max_tokens.unwrap_or(MAX_TOKENS) && ids.len() < context {
        let end = ids.len().min(seen + PREFILL_TOKENS);
        let rows = usize::from(end == ids.len());
        let (logits, float) = models.run(&Tokens {
            ids: ids[seen..end].to_vec(),
            start: seen,
            rows,
        })?;
        seen = end;
        if rows > 0 {
            steps += 1;
            agreed +=
                usize::from(float.is_some_and(|float| likeliest(&float) == likeliest(&logits)));
            let next = sampler.choose(&logits);
            if settings.ends.contains(&next) {
                break;
            }
            ids.push(next);
            printer.add(&stream.add(next)?)?;
        }
    }
    printer.add(&stream.flush()?)?;
    match args.model.json {
        true => writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string(&Record {
                input: prompt,
                tokens: &ids[asked..],
                text: &printer.text
            })?
        )?,
        false => writeln!(io::stdout())?,
    }
    if ids.len() == context {
        warn(format_args!(
            "the answer is cut at the model's context of {context} tokens"
        ));
    } else if args.max_tokens.is_none() && ids.len() - asked == MAX_TOKENS {
        warn(format_args!(
            "the answer is cut at {MAX_TOKENS} tokens; --max-tokens allows more"
        ));
    }
    if let Some(costs) = models.costs(steps) {
        let agreement = format!("int8's likeliest token is f32's at {agreed} of {steps} steps");
        args.model.print_comparison(&agreement, costs)?;
    }
    Ok(())
}

#[derive(serde::Serialize)]
struct Record<'a> {
    input: &'a str,
    tokens: &'a [u32],
    text: &'a str,
}

/// Gathers an answer's text.
struct Printer {
    text: String,
    /// Whether it prints each piece.
    live: bool,
}

impl Printer {
    fn add(&mut self, piece: &str) -> Result<()> {
        self.text.push_str(piece);
        if self.live {
            // An answer keeps its lines and tabs, but gives a terminal no other orders.
            let safe = piece.chars().map(|c| {
                if matches!(c, '\n' | '\t') {
                    c.into()
                } else {
                    printable(c)
                }
            });
            let mut out = io::stdout().lock();
            out.write_all(String::from_iter(safe).as_bytes())?;
            out.flush()?;
        }
        Ok(())
    }
}
