//! The way from a command line's texts to batches of them.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::lines::{Lines, MAX_LINE_BYTES};
use crate::cli::warn;

/// A batch ends once it has this many tokens: enough rows to keep a matmul busy, and few enough
/// for the activations to stay in cache.
const BATCH_TOKENS: usize = 512;

/// What a program runs on when it is given no text.
pub const SAMPLES: [&str; 5] = [
    "The cat fell asleep on the warm windowsill.",
    "Quantizing a model to 8-bit integers speeds up inference.",
    "She runs five kilometres every morning.",
    "Vector instructions let a processor do many multiplications at once.",
    "Knead the dough and let it rise for an hour.",
];
pub const SAMPLE_QUERY: &str = "How can I make my neural network run faster?";

/// What takes the texts.
pub trait Sink {
    /// Takes the text found at `place`, and counts the tokens that now wait.
    fn add(&mut self, place: &dyn Display, text: String) -> Result<usize>;

    /// Answers the texts that wait, if there are any.
    fn flush(&mut self) -> Result<()>;
}

pub struct Input {
    file: Option<(String, Lines<'static>)>,
    arguments: Vec<OsString>,
    seen: u64,
    skipped: u64,
}

impl Input {
    /// Call it first, so that a mistyped path costs no download.
    pub fn open(file: Option<&Path>, arguments: Vec<OsString>) -> Result<Self> {
        let file = file.map(|path| {
            let (name, source): (_, io::Result<Box<dyn Read>>) = match path == "-" {
                true => ("standard input".into(), Ok(Box::new(io::stdin()))),
                false => (
                    path.display().to_string(),
                    File::open(path).map(|file| Box::new(file) as _),
                ),
            };
            let lines = source
                .and_then(Lines::new)
                .with_context(|| format!("cannot read {name}"))?;
            anyhow::Ok((name, lines))
        });
        Ok(Self {
            file: file.transpose()?,
            arguments,
            seen: 0,
            skipped: 0,
        })
    }

    /// Gives every text to `sink`, and has it answer them.
    pub fn feed(&mut self, sink: &mut dyn Sink) -> Result<()> {
        if let Some((name, mut lines)) = self.file.take() {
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
                self.add(sink, &place, line.text)?;
                // A program at the other end of a pipe may be waiting for its answer.
                if !lines.has_line_ready() {
                    sink.flush()?;
                }
            }
        }
        for (number, text) in (1..).zip(std::mem::take(&mut self.arguments)) {
            self.add(
                sink,
                &format_args!("text {number}"),
                text.into_string().ok(),
            )?;
        }
        sink.flush()
    }

    /// Fails if a text was skipped.
    pub fn finish(self) -> Result<()> {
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

    /// `text` is `None` if what is at `place` is not valid text.
    fn add(
        &mut self,
        sink: &mut dyn Sink,
        place: &dyn Display,
        text: Option<String>,
    ) -> Result<()> {
        self.seen += 1;
        let Some(text) = text else {
            warn(format_args!(
                "{place} is skipped: it is not text in UTF-8, or in UTF-16 with a byte-order mark"
            ));
            self.skipped += 1;
            return Ok(());
        };
        if sink.add(place, text)? >= BATCH_TOKENS {
            sink.flush()?;
        }
        Ok(())
    }
}
