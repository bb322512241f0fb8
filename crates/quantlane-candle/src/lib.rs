//! Quantlane's CPU kernels as custom operations for [candle](candle_core).
//!
//! ```
//! use candle_core::{Device, Tensor};
//! use quantlane_candle::Overflow;
//!
//! let pixels = Tensor::new(&[[10u8, 20, 30], [40, 50, 60]], &Device::Cpu)?;
//! let mean = Tensor::new(&[15i16, 15, 100], &Device::Cpu)?;
//! let centred = quantlane_candle::widening_sub(&pixels, &mean, Overflow::Saturate)?;
//! let y = quantlane_candle::relu(&centred)?;
//! assert_eq!(y.to_vec2::<i16>()?, [[0, 5, 0], [25, 35, 0]]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! Inputs are read where they lie, whatever their strides. candle has no i8, so codes are u8.
//!
//! # Whole models
//! Write a model on [`nn`] in place of `candle_nn`, and a [`Quantizer`] calibrates, checks,
//! quantizes, saves and loads it.
//!
//! # Layers
//! [`QLinear`] and [`QConv2d`] are made from float layers and stand where those stood. They also take
//! and give [`Quantized`] u8 tensors, so that a chain of them never leaves u8.
//!
//! Layers and norms also take f16 and bf16. They compute in f32, and round once to the input's type.
//!
//! Images are shaped `[n, c, h, w]`. Convolution and max pooling store theirs channels-last and
//! return a permuted view, which every operation here reads where it lies.
//!
//! Layers are for inference, and never lose a gradient silently. `forward` takes tracked floats, and
//! `backward` through it fails. No backward pass reaches codes, so `forward_quantized` and
//! [`quantize`] refuse a tracked tensor: `detach` it first.
//!
//! # Errors
//! Bad input is an error, and nothing is written. [`error_kind`] tells what was refused. Beside
//! the kinds that it lists, any operation can give:
//!
//! - [`ErrorKind::Device`] if a tensor is not on the CPU.
//! - [`ErrorKind::Allocation`] if the result is too large.
//! - [`ErrorKind::Isa`] if `QUANTLANE_ISA` names an instruction set that this CPU does not run.
//!
//! # In-place forms
//! These write to the tensor's storage, so its clones and views see the write. They refuse:
//!
//! - any operand that tracks gradients, with [`ErrorKind::Gradient`];
//! - a destination that overlaps itself, as a broadcast one does, with [`ErrorKind::Shape`];
//! - a source that shares the destination's storage, with [`ErrorKind::Argument`].
//!
//! # Threads
//! Large operations borrow rayon's current pool, and use no more threads than candle does:
//! `CANDLE_NUM_THREADS` or `RAYON_NUM_THREADS` sets the number. It never changes a result.

mod backend;
mod bridge;
mod calibrator;
mod custom_op;
mod error;
mod file;
mod halves;
mod layers;
mod modules;
pub mod nn;
mod ops;
mod small;
mod threads;
mod weights;

pub use calibrator::Calibrator;
pub use error::{error_kind, to_candle};
pub use file::ModelFile;
pub use layers::recurrent::{gru, gru_cell, lstm, lstm_cell};
pub use layers::{
    KvCache, LayerInput, LayerNorm, QConv1d, QConv2d, QConvTranspose, QEmbedding, QLinear, RmsNorm,
};
pub use modules::{LeakyRelu, Relu};
pub use nn::quantizer::Quantizer;
pub use ops::attention::{attention, self_attention};
pub use ops::batched_attention::{AttentionMask, CrossAttentionCache, batched_attention};
pub use ops::channel_norms::{batch_norm, group_norm};
pub use ops::combine::{quantized_cat, quantized_mul};
pub use ops::conv2d::{PackedFilters, conv2d_integer};
pub use ops::interleave::{deinterleave_4x4, interleave_4x4};
pub use ops::matmul::{PackedMatrix, matmul_integer};
pub use ops::pointwise::{activate, log_softmax, softmax};
pub use ops::pool::{avg_pool2d, global_avg_pool2d, max_pool2d, upsample_nearest2d};
pub use ops::quantize::{dequantize, quantize};
pub use ops::quantized_add::{quantized_add, quantized_sub};
pub use ops::relu::{Rectify, leaky_relu, leaky_relu_inplace, relu, relu_inplace};
pub use ops::scatter::{scatter, scatter_inplace};
pub use ops::transformer::{gated_product, layer_norm, rms_norm, rope, rope_with_tables};
pub use ops::widening_sub::widening_sub;
pub use quantlane::{
    Activation, AttentionOptions, AxisQParams, CodeType, Conv1dOptions, Conv2dOptions,
    ConvTransposeOptions, Error, ErrorKind, FloatReason, FloatTensor, Isa, LayerOptions,
    LayerReport, Outliers, Overflow, Pool2dOptions, Progress, QParams, QWeights, Quantization,
    Quantized, Recipe, Report, Rope, Rounding, ScatterMode, Step,
};
