//! Runs candle's programs on tiny models.

mod chat;
mod generate;
#[path = "../../../pipelines/tests/programs/mod.rs"]
mod suite;

const CLASSIFY: &str = env!("CARGO_BIN_EXE_candle-classify");
const EMBED: &str = env!("CARGO_BIN_EXE_candle-embed");
const RERANK: &str = env!("CARGO_BIN_EXE_candle-rerank");
