//! All of the generate program but the network: a framework calls [`main`] with a way to make one.
//!
//! The network is a Llama with a cache. It gives the logits of the token that follows each of the
//! last [`rows`](Tokens::rows) of its [`Tokens`].

mod config;
mod corpus;
mod description;
mod perplexity;
mod program;
mod sampler;
mod stream;
mod template;

pub use config::LlamaConfig;
pub use description::calibration;
pub use program::main;

/// The next tokens of a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tokens {
    /// Each one's row in the table of words.
    pub ids: Vec<u32>,
    /// The position of the first. The network keeps that many of the tokens that it has seen.
    pub start: usize,
    /// For how many of the last ones the logits are wanted. It may be 0.
    pub rows: usize,
}
