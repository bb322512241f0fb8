//! What the model programs share. It knows no framework.
//!
//! Items that are hidden from these docs serve the programs alone, and may change in any release.

mod checkpoint;
pub mod classify;
pub mod cli;
pub mod embed;
#[doc(hidden)]
pub mod generate;
pub mod hub;
mod json;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod rerank;
mod text;
