//! Ranks texts for a query with a cross-encoder that Quantlane runs in int8, in candle.

fn main() -> std::process::ExitCode {
    quantlane_example_pipelines::rerank::main(env!("CARGO_BIN_NAME"), candle_models::reranker::open)
}
