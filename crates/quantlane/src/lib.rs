//! Fast CPU kernels for quantized inference that give the same bits on every CPU.
//!
//! This crate works on plain slices and knows no framework. `quantlane-candle` and
//! `quantlane-burn` offer the same operations on tensors.
//!
//! ```
//! use quantlane::{Context, Overflow, View};
//!
//! let cx = Context::new()?;
//! let pixels = View::new(&[10u8, 20, 30, 40, 50, 60], &[2, 3])?;
//! let mean = View::from(&[15i16, 15, 100]);
//! let centred = quantlane::widening_sub(&cx, &pixels, &mean, Overflow::Saturate)?;
//! assert_eq!(centred.into_vec(), [-5, 5, -70, 25, 35, -40]);
//! # Ok::<(), quantlane::Error>(())
//! ```
//!
//! Every operation keeps three promises:
//!
//! 1. **One answer.** The result does not depend on the instruction set, the memory layout or the
//!    number of threads, apart from NaN payloads. Rounding is to nearest, ties to even.
//! 2. **Any layout.** An input is a [`View`], which may be transposed, narrowed, broadcast,
//!    flipped or empty. It is read where it lies.
//! 3. **Bad input is an [`Error`]**, and nothing is written.
//!
//! An operation `f` returns a new [`Array`]. Where they exist, `f_into` writes to a [`ViewMut`] of
//! the result's shape, and `f_inplace` overwrites its input.

mod activation;
mod arch;
mod array;
mod attention;
mod buffer;
mod calibrate;
mod channels;
mod context;
mod conv;
mod convert;
mod element;
mod error;
mod file;
mod gemm;
mod input;
#[doc(hidden)]
pub mod inspect;
mod isa;
mod join;
mod layers;
mod layout;
mod normalize;
mod ops;
mod progress;
mod quantized;
mod recipe;
mod report;
mod simd;
mod softmax;
mod strided;
mod tasks;
mod threads;
mod to_vec;
mod view;

pub use activation::Activation;
pub use array::Array;
pub use calibrate::Calibrator;
pub use context::Context;
pub use conv::transposed::ConvTransposeOptions;
pub use conv::window::{Conv1dOptions, Conv2dOptions, Pool2dOptions};
pub use element::{Code, Element, Float, HalfFloat, Index, Signed, Widening};
pub use error::{Error, ErrorKind, Result};
pub use file::ModelFile;
pub use half::{bf16, f16};
pub use isa::Isa;
pub use layers::{
    BatchNorm, CrossAttentionCache, Input, KvCache, LayerInput, LayerNorm, LayerOptions, Output,
    OutputKind, QConv1d, QConv2d, QConvTranspose, QEmbedding, QLayer, QLinear, QWeights, RmsNorm,
    WeightMethod, batch_norm, gru, lstm,
};
pub use ops::activate::activate;
pub use ops::attention::self_attention;
pub use ops::batched_attention::{AttentionMask, batched_attention};
pub use ops::cells::{gru_cell, lstm_cell};
pub use ops::conv2d::{PackedFilters, conv2d_integer, conv2d_integer_into};
pub use ops::gated::gated_product;
pub use ops::general_attention::{AttentionOptions, attention};
pub use ops::group_norm::group_norm;
pub use ops::interleave::{
    deinterleave_4x4, deinterleave_4x4_into, interleave_4x4, interleave_4x4_into,
};
pub use ops::layer_norm::{layer_norm, rms_norm};
pub use ops::matmul::{PackedMatrix, matmul_integer, matmul_integer_into};
pub use ops::pool::{avg_pool2d, global_avg_pool2d, max_pool2d};
pub use ops::quantize::{dequantize, dequantize_into, quantize, quantize_into};
pub use ops::quantized_add::{
    quantized_add, quantized_add_into, quantized_sub, quantized_sub_into,
};
pub use ops::quantized_cat::quantized_cat;
pub use ops::quantized_mul::quantized_mul;
pub use ops::relu::{
    leaky_relu, leaky_relu_inplace, leaky_relu_into, quantized_relu, quantized_relu_inplace,
    quantized_relu_into, relu, relu_inplace, relu_into,
};
pub use ops::rope::{Rope, rope};
pub use ops::rotate::rope_with_tables;
pub use ops::scatter::{scatter, scatter_inplace, scatter_into};
pub use ops::softmax::{log_softmax, softmax};
pub use ops::upsample::upsample_nearest2d;
pub use ops::widening_sub::{Overflow, widening_sub, widening_sub_into};
pub use progress::{Progress, Step};
pub use quantized::{AxisQParams, CodeType, QParams, Quantization, Quantized};
pub use recipe::{Outliers, Recipe, Rounding};
pub use report::{FloatReason, FloatTensor, LayerReport, Report};
pub use strided::ScatterMode;
pub use threads::Threads;
pub use view::{View, ViewMut};

/// ReLU and scatter on contiguous tensors so small that views would cost more than the work.
///
/// Each gives `None` for whatever it does not take, errors included. The general form then answers.
#[doc(hidden)]
pub mod small {
    pub use crate::ops::relu::rectify_small as leaky_relu;
    pub use crate::ops::scatter::{Dense, scatter_small as scatter};
}
