//! Everything about classifying photos with a ResNet or a ViT that needs no framework.

mod architecture;
mod calibration;
mod card;
mod photos;
mod preprocess;
mod program;
mod report;
mod resnet;
mod tour;
mod vit;

pub use architecture::{Architecture, BlockSpec, ConvSpec};
pub use calibration::{default_calibration, recipes};
pub use preprocess::{Pixels, Preprocess};
pub use program::main;
pub use resnet::read_resnet;
pub use tour::{Classifier, tour};
pub use vit::VitConfig;
