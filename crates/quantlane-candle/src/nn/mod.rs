//! All of `candle_nn`, with layers that a [`Quantizer`](crate::Quantizer) can turn to int8.
//!
//! Change `use candle_nn::..` to `use quantlane_candle::nn::..`. [`Linear`], [`Conv1d`], [`Conv2d`],
//! [`Embedding`], [`LayerNorm`] and [`RmsNorm`] run on candle-nn's own layers until they are quantized,
//! on any device and with gradients. Every other name of candle-nn's works as it does there.
//!
//! Clones of a layer share its state, so they are quantized with it.
//!
//! # Layers that candle-nn lacks
//! These run in float too, and save passes over memory once they are quantized:
//!
//! - [`linear_with_activation`], [`Linear::forward_residual`] and [`FusedLinear`];
//! - [`Attention`] and [`Gate`], whose quantized forms have the same bits on every CPU;
//! - [`ConvBlock`] and [`Join`], which pass a [`FeatureMap`] that calibration keeps in u8.
//!
//! # Once quantized
//! A layer runs on the CPU, and computes in f32 whichever float type it takes and gives. It takes
//! tensors that track gradients, and `backward` through it is an error.

mod attend;
mod blocks;
mod builtin;
pub mod conv;
pub mod embedding;
mod feature_map;
mod fused;
mod gate;
mod handle;
pub mod layer_norm;
mod ledger;
pub mod linear;
pub(crate) mod quantizer;
mod recorder;
mod scope;
pub mod transposed;

pub use attend::{Attention, AttentionCache};
pub use blocks::{ConvBlock, ConvBlockConfig, Join, conv_block, join};
pub use candle_nn::*;
pub use conv::{Conv1d, Conv2d, conv1d, conv1d_no_bias, conv2d, conv2d_no_bias};
pub use embedding::{Embedding, embedding};
pub use feature_map::FeatureMap;
pub use fused::{FusedLinear, fused_linear, linear_with_activation};
pub use gate::Gate;
pub use layer_norm::{LayerNorm, RmsNorm, layer_norm, layer_norm_no_bias, rms_norm};
pub use linear::{Linear, linear, linear_b, linear_from, linear_no_bias};
