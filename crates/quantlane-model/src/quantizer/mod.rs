//! The steps that take a whole model from float to a saved int8 file, and back.

pub(crate) mod bench;
pub(crate) mod budget;
pub(crate) mod listener;
pub(crate) mod measure;
pub(crate) mod pattern;
pub(crate) mod registry;
pub(crate) mod save;
pub(crate) mod steps;
