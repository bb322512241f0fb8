//! ResNet from a timm checkpoint, in f32 and in int8.
//!
//! ```no_run
//! use burn_models::resnet::{self, QResNet, ResNet};
//! use quantlane_example_pipelines::classify::{Preprocess, default_calibration};
//! use quantlane_example_support::photo;
//!
//! let preprocess = Preprocess::default();
//! let float = ResNet::load("model.safetensors".as_ref())?;
//! let model = QResNet::quantize(&float, default_calibration(&preprocess))?;
//! let x = resnet::input(preprocess.apply(&photo::open("cat.jpg".as_ref())?));
//! let logits = model.forward(x)?;
//! # anyhow::Ok(())
//! ```

mod calibrate;
mod float;
mod quantized;

pub use float::ResNet;
pub use quantized::QResNet;

use burn::tensor::{Device, Tensor, TensorData};
use quantlane_example_pipelines::classify::Pixels;

/// A preprocessed photo as a batch of one.
pub fn input(pixels: Pixels) -> Tensor<4> {
    tensor(pixels.values, pixels.shape)
}

/// The elements of `tensor`, row-major.
pub fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

fn tensor<const D: usize>(values: Vec<f32>, shape: [usize; D]) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values, shape), &Device::flex())
}
