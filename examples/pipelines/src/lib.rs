//! What the model programs share. It knows no framework.

mod checkpoint;
pub mod classify;
mod cli;
pub mod embed;
pub mod generate;
pub mod hub;
mod json;
pub mod model;
pub mod rerank;
mod text;
