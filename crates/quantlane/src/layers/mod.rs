//! Quantized layers: packed weights, and what turns their exact sums into values.

mod any;
mod cache;
pub(crate) mod conv1d;
mod conv2d;
mod embedding;
mod halves;
mod input;
mod linear;
mod norm;
mod options;
mod rms_norm;
mod rounding;
mod scaling;
mod weights;

pub use any::{AnyLayer, FloatsOrCodes};
pub use cache::KvCache;
pub use conv1d::QConv1d;
pub use conv2d::QConv2d;
pub use embedding::QEmbedding;
pub use halves::{narrow, widen};
pub use input::LayerInput;
pub use linear::{QLinear, with_folded_norm};
pub use norm::LayerNorm;
pub use options::LayerOptions;
pub use rms_norm::RmsNorm;
pub use weights::{BatchNorm, QWeights, WeightMethod};
