//! Runs `candle-classify` on tiny seeded models.

#[path = "../../pipelines/tests/classify_suite/mod.rs"]
mod suite;

const PROGRAM: &str = env!("CARGO_BIN_EXE_candle-classify");
