//! All of the rerank programs but the network: a framework calls [`main`] with a way to make one.
//!
//! The network is a BERT of that [`Config`](crate::embed::Config). For each sequence of a
//! [`Batch`](crate::embed::Batch), the first token's state goes through the layer `pooler` with a
//! tanh, and then through `classifier`, which has one output.

mod description;
mod program;

pub use program::main;
