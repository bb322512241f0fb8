//! A [`Classifier`] whose precision is part of its type.

use std::path::Path;

use burn::module::Module;
use burn::tensor::Tensor;
use quantlane_burn::{ModelFile, Quantizer, Result};
use quantlane_example_pipelines::classify::Pixels;

use super::Classifier;

/// The f32 model.
#[derive(Module, Debug)]
pub struct ResNet {
    model: Classifier,
}

impl ResNet {
    /// As [`Classifier::load`].
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let model = Classifier::load(path)?;
        Ok(Self { model })
    }

    /// As [`Classifier::forward`], with a panic for any error.
    pub fn forward(&self, x: Tensor<4>) -> Tensor<2> {
        self.model
            .forward(x)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.model.size_in_bytes()
    }
}

/// The int8 model.
#[derive(Module, Debug)]
pub struct QResNet {
    model: Classifier,
}

impl QResNet {
    /// [`Classifier::quantize`], on a copy of `model`.
    pub fn quantize(
        model: &ResNet,
        calibration: impl Iterator<Item = anyhow::Result<Pixels>>,
    ) -> anyhow::Result<Self> {
        let model = model.model.valid().quantize(calibration)?;
        Ok(Self { model })
    }

    /// As [`Classifier::forward`].
    pub fn forward(&self, x: Tensor<4>) -> Result<Tensor<2>> {
        self.model.forward(x)
    }

    /// The memory that the packed weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.model.size_in_bytes()
    }

    /// As [`Classifier::to_file`].
    pub fn to_file(&self) -> anyhow::Result<ModelFile> {
        self.model.to_file()
    }

    /// [`Classifier::from_file`], for a file that may hold other things too.
    pub fn from_file(file: &ModelFile) -> anyhow::Result<Self> {
        let model = Classifier::open(file.clone(), Quantizer::new().allow_unused())?;
        Ok(Self { model })
    }
}
