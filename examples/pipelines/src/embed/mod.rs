//! All of the embed programs but the network: a framework calls [`main`] with a way to make one.
//!
//! The network is a BERT, which gives the last layer's state of each token of a [`Batch`].

mod batch;
mod checkpoint;
mod config;
mod head;
mod metadata;
mod modules;
mod positions;
mod program;
mod report;
mod settings;
mod tokenizer;

pub use batch::Batch;
pub use checkpoint::read_bert;
pub(crate) use checkpoint::read_encoder;
pub use config::Config;
pub(crate) use positions::Positions;
pub use program::main;
