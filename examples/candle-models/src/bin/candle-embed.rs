//! Embeds and ranks text with a quantized MiniLM in candle.

use candle_models::{Bert, open};
use quantlane_example_pipelines::embed;

fn main() -> std::process::ExitCode {
    embed::main(env!("CARGO_BIN_NAME"), open::<Bert>)
}
