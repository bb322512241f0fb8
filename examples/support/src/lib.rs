//! What Quantlane's example programs share. It knows no framework.

pub mod destination;
pub mod five_ops;
mod header;
pub mod photo;
mod printable;
pub mod timing;

use std::io::{self, Write};
use std::process::ExitCode;

pub use header::read_header;
pub use printable::printable;

/// Turns a program's outcome into its exit status, with any error as one line on stderr.
pub fn exit_status(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    // If stderr is closed too, the status is all that is left to report with.
    let _ = writeln!(io::stderr(), "error: {}", one_line(&error));
    ExitCode::FAILURE
}

/// Each cause of `error` after a colon, apart from one that its wrapper has already quoted.
pub fn causes(error: &anyhow::Error) -> String {
    let pairs = error.chain().zip(error.chain().skip(1));
    pairs
        .map(|(wrapper, cause)| (wrapper.to_string(), format!(": {cause}")))
        .filter_map(|(wrapper, cause)| (!wrapper.contains(&cause)).then_some(cause))
        .collect()
}

/// An error and its causes, with any control character escaped.
fn one_line(error: &anyhow::Error) -> String {
    /// How a backtrace starts, which a framework may append to its message.
    const FIRST_FRAME: &str = "\n   0: ";
    let message = format!("{error}{}", causes(error));
    let message = message.split(FIRST_FRAME).next().unwrap_or_default();
    printable(message.trim_end())
}
