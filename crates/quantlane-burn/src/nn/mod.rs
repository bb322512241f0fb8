//! All of `burn::nn`, with layers that a [`Quantizer`](crate::Quantizer) can turn to int8.
//!
//! Change `use burn::nn::..` to `use quantlane_burn::nn::..`. [`Linear`], [`conv::Conv1d`],
//! [`conv::Conv2d`], [`Embedding`], [`LayerNorm`] and [`RmsNorm`] run on Burn's own layers until they
//! are quantized: on any device, with gradients, and with the same records. Their parameters are not
//! public fields, so convert with `From` and `to_float` to reach those.
//!
//! Every other name is Burn's own. Its composite layers, such as `MultiHeadAttention`, hold its own
//! linear layers, and so stay in float.
//!
//! # Layers that Burn lacks
//!
//! These run in float too, and save passes over memory once they are quantized:
//!
//! - [`Linear::with_activation`], [`Linear::forward_residual`] and [`FusedLinear`];
//! - [`Attention`] and [`Gate`], whose quantized forms have the same bits on every CPU;
//! - [`ConvBlock`] and [`Join`], which pass a [`FeatureMap`] that calibration keeps in u8.
//!
//! # Once quantized
//!
//! A layer runs on the Flex device, and computes in f32 whichever float type it takes and gives. It
//! refuses a tensor that tracks gradients, so after training go on with `let model = model.valid()`.
//!
//! `forward` on a drop-in layer has Burn's signature, so it cannot return an error. `try_forward` does,
//! as the other layers' `forward` does.

mod attend;
mod blocks;
pub(crate) mod builtin;
pub mod conv;
mod embedding;
mod feature_map;
mod gate;
mod handle;
mod images;
mod layer_norm;
mod linear;
mod loose;
mod migration;
pub(crate) mod output;
pub(crate) mod quantizer;
mod rms_norm;
mod walk;

pub use attend::{Attention, AttentionCache};
pub use blocks::{ConvBlock, Join};
pub use burn_nn::*;
pub use embedding::{Embedding, EmbeddingConfig};
pub use feature_map::FeatureMap;
pub use gate::Gate;
pub use layer_norm::{LayerNorm, LayerNormConfig};
pub use linear::{FusedLinear, Linear, LinearConfig};
pub use rms_norm::{RmsNorm, RmsNormConfig};

/// Burn's norms, with the [`LayerNorm`] and the [`RmsNorm`] that can be quantized.
pub mod norm {
    pub use burn_nn::norm::*;

    pub use super::layer_norm::{LayerNorm, LayerNormConfig};
    pub use super::rms_norm::{RmsNorm, RmsNormConfig};
}
