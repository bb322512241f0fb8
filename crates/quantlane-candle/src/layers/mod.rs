//! The quantized layers, and what they take.

mod conv2d;
mod input;
mod linear;
mod norm;
mod run;
pub(crate) mod weights;

pub use conv2d::QConv2d;
pub use input::LayerInput;
pub use linear::QLinear;
pub use norm::LayerNorm;
