//! The quantized layers, and what they take.

mod conv2d;
mod input;
mod linear;
mod norm;
pub(crate) mod padding;
pub(crate) mod record;
mod run;
pub(crate) mod weights;

pub use conv2d::QConv2d;
pub use input::LayerInput;
pub use linear::QLinear;
pub use norm::LayerNorm;
