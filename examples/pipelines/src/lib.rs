//! What the classify and embed programs share. It knows no framework.

pub mod cli;
pub mod hub;
