//! Ranks texts for a query with a cross-encoder that Quantlane runs in int8, in Burn.

fn main() -> std::process::ExitCode {
    quantlane_example_pipelines::rerank::main(env!("CARGO_BIN_NAME"), burn_models::reranker::open)
}
