//! The flags, messages and exit status that the programs share.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use quantlane::Isa;
use quantlane_example_support::destination::Kind;
use quantlane_example_support::{causes, printable};

use crate::hub::{self, Source};

/// The flags that choose a model, a precision and a form of output.
#[derive(clap::Args, Clone, Debug)]
pub struct ModelArgs {
    /// A Hugging Face name, a folder with the same files, or a file written by --save
    #[arg(long, value_name = "NAME|FOLDER|FILE")]
    pub model: Option<String>,
    /// Write the int8 model to one file, which needs no network and loads in either framework
    #[arg(long, value_name = "FILE", conflicts_with = "f32")]
    pub save: Option<PathBuf>,
    /// Run in f32, on the framework's built-in layers
    #[arg(long, conflicts_with = "compare")]
    pub f32: bool,
    /// Run int8 and f32, and print their agreement, times and weight sizes
    #[arg(long)]
    pub compare: bool,
    /// Print one JSON object for each input, in order; any summary goes to standard error
    #[arg(long)]
    pub json: bool,
    /// Let --save overwrite a file that holds something other than such a model
    #[arg(long, requires = "save")]
    force: bool,
}

impl ModelArgs {
    /// The model that `--model` names, or else `default`. A saved file has no f32 weights to ask for.
    pub fn source(&self, default: &str) -> Result<Source> {
        let source = Source::resolve(self.model.as_deref().unwrap_or(default))?;
        ensure!(
            !(matches!(source, Source::Saved(_)) && (self.f32 || self.compare)),
            "--{} needs f32 weights, but a saved file like {source} holds int8: give --model a \
             Hub name or a folder",
            if self.f32 { "f32" } else { "compare" }
        );
        Ok(source)
    }

    /// Refuses a mistake in the environment or in `--save`, before any long work.
    pub fn check(&self, saved: &Kind) -> Result<()> {
        Isa::selected()?;
        let save = self.save.as_deref();
        save.map_or(Ok(()), |path| saved.check(path, self.force))
    }

    /// Leaves the naming of a saved model to the outermost context of `error`. Some of its causes
    /// know the path and some do not, so the context always gives it.
    pub fn name_once(&self, error: Error) -> Error {
        let outer = error.to_string();
        let is_named_file = |path: &&str| outer.contains(path) && !Path::new(path).is_dir();
        let Some(path) = self.model.as_deref().filter(is_named_file) else {
            return error;
        };
        let causes = causes(&error);
        let causes = causes.replace(&format!(": {path}: "), ": ");
        anyhow!("{outer}{causes}")
    }

    /// Prints what `--compare` found: on stdout, unless that must hold JSON alone.
    pub fn print_comparison(&self, agreement: &str, costs: Costs) -> io::Result<()> {
        let summary = match costs.inputs {
            0 => costs.to_string(),
            _ => format!("agreement  {agreement}\n{costs}"),
        };
        if self.json {
            // As with a warning, a closed stderr changes neither the results nor the exit status.
            let _ = writeln!(io::stderr(), "{summary}");
            Ok(())
        } else {
            writeln!(io::stdout(), "\n{summary}")
        }
    }
}

/// What one precision of a model costs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The time spent in the model, over all inputs.
    pub time: Duration,
    /// The memory that its weights take.
    pub bytes: usize,
}

impl Cost {
    /// Runs `work` and adds its duration to [`time`](Self::time).
    pub fn timed<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.time += start.elapsed();
        result
    }
}

/// The times and weight sizes that `--compare` prints, as two lines.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// Of the quantized model.
    pub int8: Cost,
    /// Of the framework's built-in layers.
    pub f32: Cost,
    /// How many inputs each of them ran on.
    pub inputs: usize,
}

impl Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let costs = [self.int8, self.f32];
        if self.inputs > 0 {
            let [int8, f32] = costs.map(|cost| cost.time.as_secs_f64() * 1e3 / self.inputs as f64);
            writeln!(
                f,
                "time       int8 {int8:.2} ms, f32 {f32:.2} ms an input: int8 is {:.2} times as fast",
                f32 / int8
            )?;
        }
        let [int8, f32] = costs.map(|cost| cost.bytes as f64 / 1e6);
        write!(
            f,
            "weights    int8 {int8:.1} MB, f32 {f32:.1} MB: {:.2} of the size",
            int8 / f32
        )
    }
}

/// This process's arguments, for the program called `name`. It exits if they are wrong.
pub fn parse<A: clap::Parser>(name: &'static str) -> A {
    A::from_arg_matches(&A::command().name(name).get_matches()).unwrap_or_else(|error| error.exit())
}

/// Prints one line on stderr about something that does not stop the program.
pub fn warn(message: impl Display) {
    // With stderr closed there is nobody to warn, and the results are still wanted.
    let _ = writeln!(io::stderr(), "warning: {}", printable(message));
}

/// Turns a program's outcome into its exit status, with any error as one line on stderr.
pub fn finish(outcome: Result<()>) -> ExitCode {
    hub::remove_scratch();
    quantlane_example_support::exit_status(outcome)
}

/// Runs `print`. A reader that has seen enough and closes the pipe, as `head` does, ends it with no
/// error, so that the exit status can still tell of inputs that were skipped.
pub fn until_closed(print: impl FnOnce() -> Result<()>) -> Result<()> {
    match print() {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        outcome => outcome,
    }
}

fn is_closed_pipe(error: &Error) -> bool {
    let direct = error.downcast_ref().map(io::Error::kind);
    let in_json = error
        .downcast_ref()
        .and_then(serde_json::Error::io_error_kind);
    direct.or(in_json) == Some(io::ErrorKind::BrokenPipe)
}
