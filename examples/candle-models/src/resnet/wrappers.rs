//! A [`Classifier`] whose precision is part of its type.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::sync::Arc;

use candle_core::{Result, Tensor};
use quantlane_candle::{ModelFile, Quantizer};
use quantlane_example_pipelines::classify::Pixels;

use super::Classifier;

/// The f32 model.
#[derive(Clone, Debug)]
pub struct ResNet {
    model: Arc<Classifier>,
}

impl ResNet {
    /// As [`Classifier::load`].
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let model = Classifier::load(path)?.into();
        Ok(Self { model })
    }

    /// As [`Classifier::forward`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.model.forward(x)
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.model.size_in_bytes()
    }
}

/// The int8 model.
#[derive(Clone, Debug)]
pub struct QResNet {
    model: Arc<Classifier>,
}

// Its layers have locks, but nothing changes them once they are quantized.
impl UnwindSafe for QResNet {}
impl RefUnwindSafe for QResNet {}

impl QResNet {
    /// [`Classifier::quantize`], on a copy of `model`.
    pub fn quantize(
        model: &ResNet,
        calibration: impl Iterator<Item = anyhow::Result<Pixels>>,
    ) -> anyhow::Result<Self> {
        let model = Classifier::from_file(model.model.to_file()?)?
            .quantize(calibration)?
            .into();
        Ok(Self { model })
    }

    /// As [`Classifier::forward`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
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
        let model = Classifier::open(file.clone(), Quantizer::new().allow_unused())?.into();
        Ok(Self { model })
    }
}
