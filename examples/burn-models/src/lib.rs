//! Quantized vision and language models in Burn, written with Quantlane's public API alone.
//!
//! Each is one [`Network`], whose code runs it in float and in int8.

mod bert;
mod model;
mod reranker;
mod resnet;
mod vit;

pub use bert::Bert;
pub use model::{Loaded, Network, input, open};
pub use reranker::Reranker;
pub use resnet::ResNet;
pub use vit::Vit;
