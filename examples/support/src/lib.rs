//! What Quantlane's example programs share. It knows no framework.

pub mod five_ops;
pub mod photo;
pub mod timing;

use std::io::{self, Write};
use std::process::ExitCode;

/// Turns a program's outcome into its exit status, with any error as one line on stderr.
pub fn exit_status(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    // A framework may append a backtrace to its message.
    let message = format!("{error:#}");
    // If stderr is closed too, the status is all that is left to report with.
    let _ = writeln!(
        io::stderr(),
        "error: {}",
        message.lines().next().unwrap_or_default()
    );
    ExitCode::FAILURE
}
