//! Quantized ResNet and MiniLM in Burn, written with Quantlane's public API alone.

pub mod bert;
pub mod resnet;
