//! ResNet from a timm checkpoint, in f32 and in int8.
//!
//! ```no_run
//! use candle_models::resnet::{self, QResNet, ResNet};
//! use quantlane_example_pipelines::classify::{Preprocess, default_calibration};
//! use quantlane_example_support::photo;
//!
//! let preprocess = Preprocess::default();
//! let float = ResNet::load("model.safetensors".as_ref())?;
//! let model = QResNet::quantize(&float, default_calibration(&preprocess))?;
//! let x = resnet::input(preprocess.apply(&photo::open("cat.jpg".as_ref())?))?;
//! let logits = model.forward(&x)?;
//! # anyhow::Ok(())
//! ```

mod calibrate;
mod float;
mod quantized;

pub use float::ResNet;
pub use quantized::QResNet;

use candle_core::{Device, Result, Tensor};
use quantlane_example_pipelines::classify::Pixels;

/// A preprocessed photo as a batch of one.
///
/// # Errors
/// If its values do not fit its shape.
pub fn input(pixels: Pixels) -> Result<Tensor> {
    Tensor::from_vec(pixels.values, &pixels.shape, &Device::Cpu)
}
