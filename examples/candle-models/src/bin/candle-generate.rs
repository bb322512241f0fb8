//! Writes text with a Llama that Quantlane runs in int8, in candle.

use candle_models::{Llama, open};
use quantlane_example_pipelines::generate;

fn main() -> std::process::ExitCode {
    generate::main(env!("CARGO_BIN_NAME"), open::<Llama>)
}
