//! Quantized layers: packed weights, and what turns their exact sums into values.

mod batch_norm;
mod cache;
mod conv1d;
mod conv2d;
mod conv_transpose;
mod cross_cache;
mod embedding;
mod from_float;
mod halves;
mod input;
mod linear;
mod norm;
mod options;
mod recurrent;
mod rms_norm;
mod rounding;
mod run;
mod scaling;
mod weights;

pub use batch_norm::{BatchNorm, batch_norm};
pub use cache::KvCache;
pub use conv_transpose::QConvTranspose;
pub use conv1d::QConv1d;
pub use conv2d::QConv2d;
pub use cross_cache::CrossAttentionCache;
pub use embedding::QEmbedding;
pub use from_float::WeightMethod;
pub use input::{Input, LayerInput};
pub use linear::QLinear;
pub use norm::LayerNorm;
pub use options::LayerOptions;
pub use recurrent::{gru, lstm};
pub use rms_norm::RmsNorm;
pub use run::{Output, OutputKind, QLayer};
pub use weights::QWeights;
