//! Writes text with a Llama that Quantlane runs in int8, in candle.

fn main() -> std::process::ExitCode {
    quantlane_example_pipelines::generate::main(env!("CARGO_BIN_NAME"), candle_models::llama::open)
}
