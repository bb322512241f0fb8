//! What the classify and embed programs share. It knows no framework.

pub mod classify;
pub mod cli;
pub mod embed;
pub mod hub;
mod json;
