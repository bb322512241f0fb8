//! The quantized layers, and what they take.

mod cache;
mod conv1d;
mod conv2d;
pub(crate) mod conv_transpose;
pub(crate) mod embedding;
pub(crate) mod input;
mod linear;
mod norm;
pub(crate) mod recurrent;

pub use cache::KvCache;
pub use conv_transpose::QConvTranspose;
pub use conv1d::QConv1d;
pub use conv2d::QConv2d;
pub use embedding::QEmbedding;
pub use input::LayerInput;
pub use linear::QLinear;
pub use norm::{LayerNorm, RmsNorm};
