//! Quantized ResNet and MiniLM in candle, written with Quantlane's public API alone.

pub mod bert;
pub mod resnet;
