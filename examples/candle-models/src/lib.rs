//! Quantized vision and language models in candle, written with Quantlane's public API alone.

pub mod bert;
pub mod llama;
mod model;
pub mod reranker;
pub mod resnet;
pub mod vit;
