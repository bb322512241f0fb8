//! Runs `candle-embed` on a tiny seeded model.

#[path = "../../pipelines/tests/embed_suite/mod.rs"]
mod suite;

const PROGRAM: &str = env!("CARGO_BIN_EXE_candle-embed");
