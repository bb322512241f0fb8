//! Classifies photos with a ResNet or a ViT that Quantlane runs in int8, in candle.

use candle_models::{ResNet, Vit, open};
use quantlane_example_pipelines::classify;

fn main() -> std::process::ExitCode {
    classify::main(env!("CARGO_BIN_NAME"), open::<ResNet>, open::<Vit>)
}
