//! Everything about classifying photos with a ResNet that needs no framework.

mod architecture;
mod calibration;
mod preprocess;

pub use architecture::{Architecture, BlockSpec, ConvSpec, NORM_EPSILON};
pub use calibration::default_calibration;
pub use preprocess::{Pixels, Preprocess};
