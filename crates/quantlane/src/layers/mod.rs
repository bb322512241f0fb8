//! Quantized layers: packed weights, and what turns their exact sums into values.

mod any;
mod conv2d;
mod input;
mod linear;
mod norm;
mod options;
mod rounding;
mod scaling;
mod weights;

pub use any::{AnyLayer, FloatsOrCodes};
pub use conv2d::QConv2d;
pub use input::LayerInput;
pub use linear::{QLinear, with_folded_norm};
pub use norm::LayerNorm;
pub use options::LayerOptions;
pub use weights::{BatchNorm, QWeights, WeightMethod};
