//! Takes candle-nn's place, so that a candle model runs on Quantlane as it is. Change one line of `Cargo.toml`:
//!
//! ```toml
//! candle-nn = { package = "quantlane-candle-nn", git = "..." }
//! ```
//!
//! Every name of candle-nn's is here, and so is the rest of [`quantlane_candle::nn`]. A [`Quantizer`](quantlane::Quantizer)
//! then builds the model by its own constructor, and turns its layers to int8.
//!
//! ```
//! # use quantlane_candle_nn as candle_nn;
//! use candle_core::{DType, Device, Tensor};
//! use candle_nn::quantlane::Quantizer;
//! use candle_nn::{Activation, Module, VarBuilder, linear, seq};
//!
//! let mlp = |vb: VarBuilder| Ok(seq().add(linear(64, 256, vb.pp("up"))?).add(Activation::Gelu).add(linear(256, 10, vb.pp("down"))?));
//! let mut quantizer = Quantizer::new();
//! let model = quantizer.build(VarBuilder::zeros(DType::F32, &Device::Cpu), mlp)?;
//! quantizer.quantize()?;
//! assert_eq!(model.forward(&Tensor::ones((3, 64), DType::F32, &Device::Cpu)?)?.dims(), [3, 10]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! | Runs on Quantlane's kernels | When |
//! |---|---|
//! | [`Linear`], the convolutions, transposed too, [`Embedding`] and an output layer tied to it, [`LayerNorm`], [`RmsNorm`], the products of [`LSTM`] and [`GRU`] | Once quantized |
//! | [`Activation`], the softmaxes, activations and norms of [`ops`], [`rotary_emb`], [`BatchNorm`] in inference, [`GroupNorm`], the gates of [`LSTM`] and [`GRU`] | On f32, f16 and bf16 |
//!
//! The second row is candle-nn's own wherever a tensor tracks gradients or is not on the CPU. Elsewhere its last bits
//! differ from candle-nn's, and are the same on every CPU.
//!
//! Methods of `Tensor`, such as `gelu` and `matmul`, stay candle's. A report says how much time they take, and
//! [`activate`](quantlane::activate) and [`batched_attention`](quantlane::batched_attention) replace the usual ones.

pub mod activation;
pub mod batch_norm;
pub mod group_norm;
mod inference;
pub mod kv_cache;
pub mod ops;
pub mod rnn;
pub mod rotary_emb;

pub use activation::Activation;
pub use batch_norm::{BatchNorm, batch_norm};
pub use group_norm::{GroupNorm, group_norm};
/// Quantlane's adapter for candle, so that a crate needs no second dependency to reach it.
pub use quantlane_candle as quantlane;
pub use quantlane_candle::nn::transposed::{
    ConvTranspose1d, ConvTranspose2d, conv_transpose1d, conv_transpose1d_no_bias, conv_transpose2d,
    conv_transpose2d_no_bias,
};
pub use quantlane_candle::nn::*;
pub use rnn::{GRU, LSTM, gru, lstm};

/// Convolutions.
pub mod conv {
    pub use quantlane_candle::nn::conv::*;

    pub use crate::{
        ConvTranspose1d, ConvTranspose2d, conv_transpose1d, conv_transpose1d_no_bias,
        conv_transpose2d, conv_transpose2d_no_bias,
    };
}
