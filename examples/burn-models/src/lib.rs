//! Quantized vision and language models in Burn, written with Quantlane's public API alone.

pub mod bert;
mod model;
pub mod reranker;
pub mod resnet;
pub mod vit;
