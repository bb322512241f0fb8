//! ResNet, from one normalized photo to its logits.

use std::path::PathBuf;

use anyhow::Result;
use quantlane_example_pipelines::classify::{Pixels, Preprocess, default_calibration};
use quantlane_example_pipelines::hub::Source;
use quantlane_example_support::photo::SAMPLES;

use super::{Graphs, Ours, Workload};
use crate::harness::Contender;
use crate::onnx::Graph;
use crate::ways;

const CLASSES: usize = 1000;

#[derive(Clone, Copy)]
pub struct ResNet {
    architecture: &'static str,
    graphs: Graphs,
}

macro_rules! resnet {
    ($name:literal) => {
        ResNet {
            architecture: $name,
            graphs: Graphs {
                float: concat!($name, "-f32"),
                peers: &[("onnxruntime", &[concat!($name, "-int8")])],
            },
        }
    };
}

pub const RESNET18: ResNet = resnet!("resnet18");
pub const RESNET50: ResNet = resnet!("resnet50");

impl ResNet {
    fn weights(self) -> Result<PathBuf> {
        Source::resolve(&format!("timm/{}.a1_in1k", self.architecture))?.file("model.safetensors")
    }
}

/// Both sides calibrate on crops of this photo among others, so agreement on it shows that they
/// run the same model, not how accurate they are.
fn photo() -> Result<Pixels> {
    Ok(Preprocess::default().apply(&SAMPLES[0].decode()?))
}

impl Workload for ResNet {
    // Logits reach about 10, and only the order of the sums differs.
    const F32_TOLERANCE: f32 = 1e-4;
    // These logits share a large offset, which makes even a poor answer's cosine high.
    const MIN_COSINE: f64 = 0.999;
    const CLASSIFIES: bool = true;

    fn op(self) -> &'static str {
        self.architecture
    }

    fn case(self) -> String {
        "1 photo".into()
    }

    fn in_candle(self) -> Result<Ours> {
        use candle_models::resnet::{QResNet, ResNet, input};

        let float = ResNet::load(&self.weights()?)?;
        let int8 = QResNet::quantize(&float, default_calibration(&Preprocess::default()))?;
        let x = [input(photo()?)?];
        Ok(Ours {
            int8: ways::candle("quantlane", &x, move |[x]| Ok(int8.forward(x)?))?,
            float: ways::candle("f32", &x, move |[x]| Ok(float.forward(x)?))?,
        })
    }

    fn in_burn(self) -> Result<Ours> {
        use burn_models::resnet::{QResNet, ResNet, input};

        let float = ResNet::load(&self.weights()?)?;
        let int8 = QResNet::quantize(&float, default_calibration(&Preprocess::default()))?;
        let x = input(photo()?);
        Ok(Ours {
            int8: ways::burn("quantlane", &x, move |x| Ok(int8.forward(x)?))?,
            float: ways::burn("f32", &x, move |x| Ok(float.forward(x)))?,
        })
    }

    fn graphs(self) -> Graphs {
        self.graphs
    }

    fn in_onnxruntime(self, graph: &'static str, threads: usize) -> Result<Contender> {
        let Pixels { values, shape } = photo()?;
        Graph::load(graph, threads)?
            .input("x", &shape, &values)?
            .contender::<f32>(&[1, CLASSES])
    }
}
