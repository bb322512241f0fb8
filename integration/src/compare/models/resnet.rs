//! ResNet, from normalized photos to their logits.

use std::path::PathBuf;

use anyhow::Result;
use candle_core::{Device, Tensor};
use image::imageops::crop_imm;
use quantlane::ModelFile;
use quantlane_example_pipelines::classify::{
    Architecture, Pixels, Preprocess, default_calibration, read_resnet, recipes,
};
use quantlane_example_pipelines::hub::Source;
use quantlane_example_pipelines::model::Model;
use quantlane_example_support::photo::SAMPLES;

use super::feed::{Feed, Values};
use super::{Graphs, Ours, Workload};
use crate::compare::ways;

const CLASSES: usize = 1000;

#[derive(Clone, Copy)]
pub struct ResNet {
    architecture: &'static str,
    graphs: Graphs,
    photos: usize,
}

macro_rules! resnet {
    ($name:literal) => {
        ResNet {
            architecture: $name,
            graphs: Graphs {
                float: concat!($name, "-f32"),
                onnxruntime: &[concat!($name, "-int8")],
                openvino: &[concat!($name, "-nncf")],
            },
            photos: 1,
        }
    };
}

pub const RESNET18: ResNet = resnet!("resnet18");
pub const RESNET50: ResNet = resnet!("resnet50");

impl ResNet {
    /// The same model, on two crops of each embedded photo.
    pub fn batched(self) -> Self {
        Self {
            photos: 2 * SAMPLES.len(),
            ..self
        }
    }

    pub fn checkpoint(self) -> Result<PathBuf> {
        Source::resolve(&format!("timm/{}.a1_in1k", self.architecture))?.weights()
    }

    /// The model in int8, as the programs make it, and in f32.
    fn both<M: Model<Pixels>>(
        self,
        load: fn(ModelFile, &Architecture) -> Result<M>,
    ) -> Result<[M; 2]> {
        let file = read_resnet(&self.checkpoint()?)?;
        let architecture = Architecture::of(&file)?;
        let mut int8 = load(file.clone(), &architecture)?;
        for (pattern, recipe) in recipes(&architecture) {
            int8.configure(pattern, recipe)?;
        }
        int8.quantize(&mut default_calibration(&Preprocess::default()))?;
        Ok([int8, load(file, &architecture)?])
    }

    /// Each embedded photo whole, and then the middle of each, for as many as the batch takes.
    ///
    /// Every side calibrates on crops of these photos, so agreement on them shows that they run
    /// the same model, and flatters them all.
    pub fn pixels(self) -> Result<Pixels> {
        let crop = |at: usize| {
            let mut photo = SAMPLES[at % SAMPLES.len()].decode()?;
            if at >= SAMPLES.len() {
                let (width, height) = photo.dimensions();
                let (left, top) = (width / 10, height / 10);
                photo = crop_imm(&photo, left, top, width - 2 * left, height - 2 * top).to_image();
            }
            anyhow::Ok(Preprocess::default().apply(&photo))
        };
        let mut batch = crop(0)?;
        for at in 1..self.photos {
            batch.values.extend(crop(at)?.values);
            batch.shape[0] += 1;
        }
        Ok(batch)
    }
}

impl Workload for ResNet {
    // Logits reach about 10, and only the order of the sums differs.
    const F32_TOLERANCE: f32 = 1e-4;
    const CLASSIFIES: bool = true;

    fn min_cosine(self) -> f64 {
        // These logits share a large offset, which makes even a poor answer's cosine high. Some
        // of a batch's crops are harder than the single photo.
        if self.photos == 1 { 0.999 } else { 0.995 }
    }

    fn op(self) -> &'static str {
        self.architecture
    }

    fn case(self) -> String {
        match self.photos {
            1 => "1 photo".into(),
            photos => format!("{photos} photos"),
        }
    }

    fn in_candle(self) -> Result<Ours> {
        let [int8, float] = self.both(candle_models::Loaded::<candle_models::ResNet>::new)?;
        let Pixels { values, shape } = self.pixels()?;
        let x = [Tensor::from_vec(values, &shape, &Device::Cpu)?];
        Ok(Ours {
            int8: ways::candle("quantlane", &x, move |[x]| Ok(int8.network.forward(x)?))?,
            float: ways::candle("f32", &x, move |[x]| Ok(float.network.forward(x)?))?,
        })
    }

    fn in_burn(self) -> Result<Ours> {
        let [int8, float] = self.both(burn_models::Loaded::<burn_models::ResNet>::new)?;
        let x = burn_models::input(&self.pixels()?);
        Ok(Ours {
            int8: ways::burn("quantlane", &x, move |x| Ok(int8.network.forward(x)?))?,
            float: ways::burn("f32", &x, move |x| Ok(float.network.forward(x)?))?,
        })
    }

    fn graphs(self) -> Graphs {
        self.graphs
    }

    fn feed(self) -> Result<Feed> {
        let Pixels { values, shape } = self.pixels()?;
        Ok(Feed {
            inputs: vec![("x", Values::F32(values))],
            shape: shape.to_vec(),
            outputs: CLASSES,
        })
    }
}
