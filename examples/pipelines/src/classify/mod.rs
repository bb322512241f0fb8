//! Everything about classifying photos with a ResNet or a ViT that needs no framework.

mod architecture;
mod calibration;
mod card;
mod checkpoint;
mod photos;
mod preprocess;
mod program;
mod report;
mod rounding;
mod vit;

pub use architecture::{Architecture, BlockSpec, ConvSpec, NORM_EPSILON};
pub use calibration::{default_calibration, headroom};
pub use checkpoint::read_checkpoint;
pub use preprocess::{Pixels, Preprocess};
pub use program::{Framework, main};
pub use rounding::round_filters;
#[doc(hidden)]
pub use {calibration::recipes, program::main_with_vit, vit::VitConfig};
