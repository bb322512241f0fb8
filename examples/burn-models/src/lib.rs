//! Quantized vision and language models in Burn, written with Quantlane's public API alone.
//!
//! Items that are hidden from these docs serve the programs alone, and may change in any release.

pub mod bert;
mod model;
#[doc(hidden)]
pub mod reranker;
pub mod resnet;
#[doc(hidden)]
pub mod vit;
