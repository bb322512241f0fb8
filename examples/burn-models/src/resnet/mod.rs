//! ResNet from a timm checkpoint, in f32 and in int8.
//!
//! ```no_run
//! use burn_models::resnet::{self, Classifier};
//! use quantlane_example_pipelines::classify::{Preprocess, default_calibration};
//! use quantlane_example_support::photo;
//!
//! let preprocess = Preprocess::default();
//! let float = Classifier::load("model.safetensors".as_ref())?;
//! let model = float.quantize(default_calibration(&preprocess))?;
//! let x = resnet::input(preprocess.apply(&photo::open("cat.jpg".as_ref())?));
//! let logits = model.forward(x)?;
//! # anyhow::Ok(())
//! ```

mod network;
mod wrappers;

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use burn::module::Module;
use burn::tensor::{Device, Tensor, TensorData};
use quantlane_burn::{ModelFile, Quantizer};
use quantlane_example_pipelines::classify::{Architecture, Pixels, read_checkpoint, recipes};

use network::Network;
pub use wrappers::{QResNet, ResNet};

/// A ResNet in either precision. In int8 it gives the same bits on every CPU, in candle and in Burn.
#[derive(Module, Debug)]
pub struct Classifier {
    network: Network,
    #[module(skip)]
    architecture: Architecture,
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

    fn open(file: ModelFile, quantizer: Quantizer) -> Result<Self> {
        let architecture = Architecture::from_json(file.text("architecture")?)?;
        let network = Network::new(&architecture, &Device::flex())?;
        let network = with_timm_names(quantizer, &architecture).load_file(file, network)?;
        Ok(Self {
            network,
            architecture,
        })
    }

    /// Turns it to int8, with scales that suit the `calibration` photos.
    ///
    /// # Errors
    /// If there is no photo, one is an error, or the model is quantized already.
    pub fn quantize(self, calibration: impl Iterator<Item = Result<Pixels>>) -> Result<Self> {
        let mut quantizer = self.quantizer();
        for (pattern, recipe) in recipes(&self.architecture) {
            quantizer.configure(pattern, recipe)?;
        }
        let mut unreadable = Ok(());
        let photos =
            calibration.map_while(|photo| photo.map_err(|error| unreadable = Err(error)).ok());
        let calibrated = quantizer.calibrate(photos, |photo| self.network.forward(input(photo)));
        unreadable?;
        calibrated?;
        quantizer.quantize()?;
        Ok(self)
    }

    /// The logits, `[n, classes]`, of normalized photos, `[n, 3, h, w]`.
    ///
    /// # Errors
    /// If `x` has another shape. In f32 that is Burn's panic.
    pub fn forward(&self, x: Tensor<4>) -> quantlane_burn::Result<Tensor<2>> {
        self.network.forward(x)
    }

    /// The model as a file, to which more can be added before it is saved.
    ///
    /// # Errors
    /// If there is no memory for the copy.
    pub fn to_file(&self) -> Result<ModelFile> {
        let mut file = self.quantizer().to_file(&self.network)?;
        file.insert_text("architecture", &self.architecture.to_json()?)?;
        Ok(file)
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.quantizer().size_in_bytes()
    }

    fn quantizer(&self) -> Quantizer {
        let mut quantizer = with_timm_names(Quantizer::new(), &self.architecture);
        quantizer.attach(&self.network).expect("it has a stem");
        quantizer
    }
}

fn with_timm_names(quantizer: Quantizer, architecture: &Architecture) -> Quantizer {
    let names = Network::names(architecture).into_iter();
    let names = HashMap::<_, _>::from_iter(names.map(|(path, name)| (path, name.to_owned())));
    quantizer.with_names(move |path| names.get(path).map_or(path, String::as_str).to_owned())
}

/// A preprocessed photo as a batch of one.
pub fn input(pixels: Pixels) -> Tensor<4> {
    Tensor::from_data(
        TensorData::new(pixels.values, pixels.shape),
        &Device::flex(),
    )
}

/// The elements of `tensor`, row-major.
pub fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}
