//! ViT-base, from a normalized photo to its logits.

use std::cell::RefCell;

use anyhow::Result;
use image::imageops::{FilterType, resize};
use quantlane_example_pipelines::classify::{Pixels, VitConfig};
use quantlane_example_pipelines::hub::Source;
use quantlane_example_pipelines::model::{Model, Open};
use quantlane_example_support::photo::SAMPLES;

use super::feed::{Feed, Values};
use super::{Graphs, Ours, Workload};
use crate::compare::answer::Answer;
use crate::compare::harness::Contender;

const SIDE: usize = 224;

#[derive(Clone, Copy)]
pub struct Vit;

fn pixels() -> Result<Pixels> {
    let photo = resize(
        &SAMPLES[0].decode()?,
        SIDE as u32,
        SIDE as u32,
        FilterType::Triangle,
    );
    let plane = |channel| {
        photo
            .pixels()
            .map(move |pixel| f32::from(pixel[channel]) / 127.5 - 1.0)
    };
    Ok(Pixels {
        values: (0..3).flat_map(plane).collect(),
        shape: [1, 3, SIDE, SIDE],
    })
}

fn ours(open: Open<VitConfig, Pixels>) -> Result<Ours> {
    let source = Source::resolve("google/vit-base-patch16-224")?;
    let config = VitConfig::fetch(&source)?;
    let file = config.read_checkpoint(&source.weights()?)?;
    let mut int8 = open(file.clone(), &config)?;
    int8.quantize(&mut std::iter::empty())?;
    Ok(Ours {
        int8: contender("quantlane", int8)?,
        float: contender("f32", open(file, &config)?)?,
    })
}

fn contender(way: &'static str, model: Box<dyn Model<Pixels>>) -> Result<Contender> {
    let (model, photo) = (RefCell::new(model), pixels()?);
    let export = |logits: Vec<f32>| Ok(Answer::new(&[1, logits.len()], &logits));
    Contender::new(way, move || model.borrow_mut().run(&photo), export)
}

impl Workload for Vit {
    // Logits reach about 10, and only the order of the sums differs.
    const F32_TOLERANCE: f32 = 1e-4;
    const CLASSIFIES: bool = true;

    fn min_cosine(self) -> f64 {
        // Low enough for a peer whose sums saturate.
        0.8
    }

    fn op(self) -> &'static str {
        "vit-base"
    }

    fn case(self) -> String {
        "1 photo".into()
    }

    fn in_candle(self) -> Result<Ours> {
        ours(candle_models::open::<candle_models::Vit>)
    }

    fn in_burn(self) -> Result<Ours> {
        ours(burn_models::open::<burn_models::Vit>)
    }

    fn graphs(self) -> Graphs {
        Graphs {
            float: "vit-f32",
            onnxruntime: &["vit-int8"],
            openvino: &["vit-nncf"],
        }
    }

    fn feed(self) -> Result<Feed> {
        let Pixels { values, shape } = pixels()?;
        Ok(Feed {
            inputs: vec![("x", Values::F32(values))],
            shape: shape.to_vec(),
            outputs: 1000,
        })
    }
}
