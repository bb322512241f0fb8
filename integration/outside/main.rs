//! Checks and measures models that others wrote. `scripts/bench/make-outside` fetches them, and builds this.

mod candle;
mod check;
mod from_onnx;
mod rows;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

fn main() -> ExitCode {
    match &Vec::from_iter(std::env::args_os())[1..] {
        [command, texts] if command == "check" => {
            quantlane_example_support::exit_status(check::all(texts.as_ref()))
        }
        _ => quantlane_integration::compare::main(rows::cases),
    }
}

/// A file that the script has made.
fn generated(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}
