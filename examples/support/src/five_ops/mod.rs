//! All of the two `five-ops` programs but their tensor code.

mod inputs;
mod output;
mod report;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use quantlane::Isa;

pub use inputs::{Blend, Inputs, SLOPE};
pub use output::{Output, Values};
pub use report::{Operation, Report};

use crate::photo::{self, SAMPLES};
use crate::printable;

/// The operands and results take about 120 bytes a pixel, so this many take 2 GB.
const MAX_PIXELS: u64 = 16_000_000;

/// Puts a photo through Quantlane's five operations, and compares their results and times with
/// the framework's built-in operations. Fails if a result disagrees.
#[derive(Parser)]
#[command(version, after_help = "Set QUANTLANE_ISA to force an instruction set.")]
struct Arguments {
    #[arg(help = format!(
        "A JPEG, PNG or WebP file of up to {} megapixels [default: an embedded photo]",
        MAX_PIXELS / 1_000_000
    ))]
    photo: Option<PathBuf>,

    /// Write Quantlane's results to FILE, as safetensors
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Let --save overwrite a file that holds something other than such results
    #[arg(long, requires = "save")]
    force: bool,
}

/// A program's part: it makes tensors of the inputs and reports each operation.
type Comparisons = fn(&Inputs, &mut Report) -> Result<()>;

/// Runs the program called `name`.
pub fn main(name: &'static str, comparisons: Comparisons) -> ExitCode {
    let matches = Arguments::command().name(name).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    crate::exit_status(run(&arguments, comparisons))
}

fn run(arguments: &Arguments, comparisons: Comparisons) -> Result<()> {
    let isa = Isa::selected()?;
    if let Some(path) = &arguments.save {
        output::SAVED.check(path, arguments.force)?;
    }
    let (name, photo) = match &arguments.photo {
        Some(path) => (
            printable(path.display()),
            photo::open_at_most(path, MAX_PIXELS)?,
        ),
        None => (
            format!("{} (embedded)", SAMPLES[0].name),
            SAMPLES[0].decode()?,
        ),
    };
    let (width, height) = photo.dimensions();
    print(&format!(
        "Photo: {name}, {width}x{height}\nInstruction set: {isa}\n"
    ))?;
    if cfg!(debug_assertions) {
        print("This is a debug build, so the times mean little. Run it with --release.\n")?;
    }

    let mut report = Report::default();
    comparisons(&Inputs::new(&photo)?, &mut report)?;
    print(&format!("\n{report}"))?;
    if let Some(path) = &arguments.save {
        output::save(report.results(), path)?;
        let name = printable(path.display());
        print(&format!("Saved the results to {name}\n"))?;
    }
    report.verdict()
}

/// A reader that has left, as `head` does, changes neither what is saved nor the exit status.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
