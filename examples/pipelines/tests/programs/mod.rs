//! The tests that each framework's programs must pass. A test binary includes this module, and names
//! its programs `CLASSIFY`, `EMBED` and `RERANK`.

pub mod classify;
mod embed;
pub mod fixtures;
pub mod released;
mod rerank;
mod sandbox;
pub mod save;
mod status;

pub use sandbox::*;
