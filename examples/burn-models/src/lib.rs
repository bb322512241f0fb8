//! Quantized vision and language models in Burn, written with Quantlane's public API alone.
//!
//! Each is one [`Network`], whose code runs it in float and in int8. [`StockResNet`] is for the compiler.

mod bert;
mod model;
mod reranker;
mod resnet;
mod stock_resnet;
mod vit;

pub use bert::Bert;
pub use model::{Loaded, Network, input, open};
pub use reranker::Reranker;
pub use resnet::ResNet;
pub use stock_resnet::StockResNet;
pub use vit::Vit;
