//! ResNet from a timm checkpoint, in f32 and in int8.
//!
//! ```no_run
//! use candle_models::resnet::{self, Classifier};
//! use quantlane_example_pipelines::classify::{Preprocess, default_calibration};
//! use quantlane_example_support::photo;
//!
//! let preprocess = Preprocess::default();
//! let float = Classifier::load("model.safetensors".as_ref())?;
//! let model = float.quantize(default_calibration(&preprocess))?;
//! let x = resnet::input(preprocess.apply(&photo::open("cat.jpg".as_ref())?))?;
//! let logits = model.forward(&x)?;
//! # anyhow::Ok(())
//! ```

mod network;
mod wrappers;

use std::path::Path;

use anyhow::Result;
use candle_core::{Device, Tensor};
use quantlane_candle::{ModelFile, Quantizer};
use quantlane_example_pipelines::classify::{Architecture, Pixels, read_checkpoint, recipes};

use network::Network;
pub use wrappers::{QResNet, ResNet};

/// A ResNet in either precision. In int8 it gives the same bits on every CPU, in candle and in Burn.
#[derive(Debug)]
pub struct Classifier {
    network: Network,
    architecture: Architecture,
    quantizer: Quantizer,
}

impl Classifier {
    /// Loads a safetensors checkpoint, in f32.
    ///
    /// # Errors
    /// As [`read_checkpoint`].
    pub fn load(path: &Path) -> Result<Self> {
        Self::from_file(read_checkpoint(path)?.into())
    }

    /// The model that [`to_file`](Self::to_file) stored, in either framework.
    ///
    /// # Errors
    /// If `file` holds something else, or a layer is missing, stray or misshapen.
    pub fn from_file(file: ModelFile) -> Result<Self> {
        Self::open(file, Quantizer::new())
    }

    fn open(file: ModelFile, mut quantizer: Quantizer) -> Result<Self> {
        let architecture = Architecture::from_json(file.text("architecture")?)?;
        let network = quantizer.load_file(file, |vb| Network::new(&architecture, &vb))?;
        Ok(Self {
            network,
            architecture,
            quantizer,
        })
    }

    /// Turns it to int8, with scales that suit the `calibration` photos.
    ///
    /// # Errors
    /// If there is no photo, one is an error, or the model is quantized already.
    pub fn quantize(mut self, calibration: impl Iterator<Item = Result<Pixels>>) -> Result<Self> {
        for (pattern, recipe) in recipes(&self.architecture) {
            self.quantizer.configure(pattern, recipe)?;
        }
        let mut unreadable = Ok(());
        let photos =
            calibration.map_while(|photo| photo.map_err(|error| unreadable = Err(error)).ok());
        let calibrated = self
            .quantizer
            .calibrate(photos, |photo| self.network.forward(&input(photo)?));
        unreadable?;
        calibrated?;
        self.quantizer.quantize()?;
        Ok(self)
    }

    /// The logits, `[n, classes]`, of normalized photos, `[n, 3, h, w]`.
    ///
    /// # Errors
    /// If `x` has another shape.
    pub fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        self.network.forward(x)
    }

    /// The model as a file, to which more can be added before it is saved.
    ///
    /// # Errors
    /// If there is no memory for the copy.
    pub fn to_file(&self) -> Result<ModelFile> {
        let mut file = self.quantizer.to_file()?;
        file.insert_text("architecture", &self.architecture.to_json()?)?;
        Ok(file)
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.quantizer.size_in_bytes()
    }
}

/// A preprocessed photo as a batch of one.
///
/// # Errors
/// If its values do not fit its shape.
pub fn input(pixels: Pixels) -> candle_core::Result<Tensor> {
    Tensor::from_vec(pixels.values, &pixels.shape, &Device::Cpu)
}
