//! Runs the code in the documentation's pages as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../docs/quantizing.md")]
#[doc = include_str!("../../docs/layers.md")]
struct Quantizing;
