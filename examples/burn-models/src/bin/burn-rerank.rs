//! Ranks texts for a query with a cross-encoder that Quantlane runs in int8, in Burn.

use burn_models::{Reranker, open};
use quantlane_example_pipelines::rerank;

fn main() -> std::process::ExitCode {
    rerank::main(env!("CARGO_BIN_NAME"), open::<Reranker>)
}
