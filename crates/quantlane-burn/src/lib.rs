//! Quantlane's CPU kernels as operations on Burn tensors: an extension of the Flex backend, with
//! autodiff.
//!
//! ```
//! use burn::tensor::{DType, Device, Int, Tensor};
//! use quantlane_burn::Overflow;
//!
//! let device = Device::flex();
//! let pixels = Tensor::<2, Int>::from_data([[10u8, 20], [30, 40]], (&device, DType::U8));
//! let mean = Tensor::<2, Int>::from_data([[15i16, 100]], (&device, DType::I16));
//! let centred = quantlane_burn::widening_sub(pixels, mean, Overflow::Saturate)?;
//! assert_eq!(centred.into_data(), [[-5i16, -80], [15, -60]].into());
//! # Ok::<(), quantlane_burn::Error>(())
//! ```
//!
//! # Memory
//!
//! An input is read where it lies, whether transposed, narrowed, broadcast or flipped. [`relu`],
//! [`leaky_relu`] and [`scatter`] write over `x`, and keep its layout, when nothing else holds its
//! buffer and it does not overlap itself. So a clone never sees a write.
//!
//! The `_inplace` forms take `&mut x` and leave it unchanged on error. To be able to, they do not
//! reuse the buffer of a tensor that tracks gradients.
//!
//! # Whole models
//!
//! [`compile`](fn@compile) takes a model as it is, and gives a [`Compiled`] to call in its place. Or write a
//! model on [`nn`] in place of `burn::nn`, and a [`Quantizer`] calibrates, checks, quantizes, saves and
//! loads it.
//!
//! # Layers
//!
//! [`QLinear`] and [`QConv2d`] are made from float layers and stand where those stood. They also take
//! and give [`Quantized`] u8 tensors, so that a chain of them never leaves u8.
//!
//! Layers and norms also take f16 and bf16. They compute in f32, and round once to the input's type.
//!
//! Images are shaped `[n, c, h, w]`. Convolution and max pooling store theirs channels-last and
//! return a permuted view, which every operation here reads where it lies.
//!
//! Layers are for inference, and never lose a gradient silently. Burn's backward pass cannot fail,
//! so they and [`quantize`] refuse a tensor that tracks gradients. Call
//! `set_require_grad(false)` on it first: `detach` leaves a leaf tracked.
//!
//! # Records
//!
//! A record holds each layer, such as a [`QLinear`] or a [`LayerNorm`], as one u8 tensor called `kernel`,
//! options included. It loads into a module whose layers have the same shapes, and the same activations
//! or none yet. A damaged or misplaced one makes `try_load_record` fail. With `allow_partial`, Burn hides
//! that failure, and the layer gives it on every call. A [`ModelFile`] needs no module to load into,
//! and loads in candle too.
//!
//! # Errors
//!
//! Bad input is an [`Error`], never a panic. Besides the kinds that it lists, any operation gives:
//!
//! - [`Device`](ErrorKind::Device) if an operand is not on Flex, or if two differ in gradient
//!   checkpointing. Autodiff and plain operands mix: the plain ones are constants.
//! - [`DType`](ErrorKind::DType) for one of Burn's own quantized tensors.
//! - [`Allocation`](ErrorKind::Allocation) if the result is too large, or
//!   [`Shape`](ErrorKind::Shape) if its elements cannot even be counted.
//! - [`Isa`](ErrorKind::Isa) if `QUANTLANE_ISA` names an instruction set that this CPU lacks.
//!
//! `Tensor::from_data(data, &device)` converts integers to the device's default type, so u8 data
//! must name its type, as above.
//!
//! ```
//! use burn::tensor::{DType, Device, Int, Tensor};
//! use quantlane_burn::{ErrorKind, Overflow, relu, widening_sub};
//!
//! let device = Device::flex();
//! let widened = Tensor::<1, Int>::from_data([1u8, 2], &device);
//! let error = widening_sub(widened.clone(), widened, Overflow::Wrap).unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::DType);
//! assert!(error.to_string().contains("(&device, DType::U8)"));
//!
//! let huge = Tensor::<2>::ones([1, 1], &device).expand([1 << 30, 1 << 30]);
//! assert_eq!(relu(huge).err().map(|error| error.kind()), Some(ErrorKind::Allocation));
//! ```
//!
//! # Features
//!
//! All are on by default. `rayon` and `simd` turn on Burn's feature of the same name.
//!
//! - `compile`: the compiler, which needs Burn's `capture`.
//! - `rayon`: large operations use rayon's current pool. Without it they use one thread.
//! - `simd`: affects only Burn's own operations.

mod apply;
mod backend;
mod calibrator;
#[cfg(feature = "compile")]
mod compile;
mod context;
mod error;
mod extension;
mod file;
mod gradient;
mod halves;
mod layers;
mod modules;
pub mod nn;
mod operand;
mod operation;
mod ops;
mod path;
mod slot;
mod weights;

pub use calibrator::Calibrator;
#[cfg(feature = "compile")]
pub use compile::{Compiled, Constructed, Model, Tensors, compile};
pub use file::ModelFile;
pub use layers::recurrent::{gru, lstm};
pub use layers::{
    KvCache, LayerInput, LayerNorm, QConv1d, QConv2d, QConvTranspose, QEmbedding, QLinear, RmsNorm,
};
pub use modules::{LeakyRelu, Relu};
pub use nn::output::ModelOutput;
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
    Quantized, Recipe, Report, Result, Rope, Rounding, ScatterMode, Step,
};
