//! Runs the program as a user would.

const PROGRAM: &str = env!("CARGO_BIN_EXE_burn-five-ops");

#[path = "../../support/program_tests/five_ops.rs"]
mod five_ops;
