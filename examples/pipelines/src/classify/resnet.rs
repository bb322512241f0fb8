//! A ResNet's checkpoint, in the layout of timm.

use std::path::Path;

use anyhow::Result;
use quantlane::{ModelFile, Recipe, View};
use quantlane_example_support::destination::Kind;

use super::card::Card;
use super::{Architecture, ConvSpec, recipes};
use crate::hub::{Source, Weights, check_finite};
use crate::model::Description;

/// What timm's batch norms add to the variance.
const NORM_EPSILON: f32 = 1e-5;

/// Its sizes are those of its tensors, so they come with the weights.
pub(super) struct ResNet(Card);

impl AsRef<Card> for ResNet {
    fn as_ref(&self) -> &Card {
        &self.0
    }
}

impl Description for ResNet {
    type Config = Architecture;
    const SAVED: Kind = Kind {
        name: "a ResNet or a ViT written by --save",
        model: true,
        tensors: &["card"],
    };

    fn fetch(source: &Source) -> Result<Self> {
        Card::of_timm(source).map(Self)
    }

    fn from_saved(file: &mut ModelFile) -> Result<Self> {
        Card::from_saved(file).map(Self)
    }

    fn insert_into(&self, architecture: &Architecture, file: &mut ModelFile) -> Result<()> {
        architecture.insert_into(file)?;
        self.0.insert_into(file)
    }

    fn read_checkpoint(&self, path: &Path) -> Result<ModelFile> {
        read_resnet(path)
    }

    fn config(&self, file: &ModelFile) -> Result<Architecture> {
        Architecture::of(file)
    }

    fn recipes(architecture: &Architecture) -> Vec<(&str, Recipe)> {
        recipes(architecture).collect()
    }
}

/// The float layers of the checkpoint at `path`, with the batch norms folded into the convolutions,
/// and their [`Architecture`].
pub fn read_resnet(path: &Path) -> Result<ModelFile> {
    let weights = &Weights::load(path)?;
    let (architecture, mut file) = (Architecture::infer(weights)?, ModelFile::new());
    architecture.insert_into(&mut file)?;
    insert_folded(&mut file, weights, &architecture.stem)?;
    for block in &architecture.blocks {
        for conv in block.branch.iter().chain(&block.downsample) {
            insert_folded(&mut file, weights, conv)?;
        }
        // A join in float is an empty tensor.
        file.insert_tensor(&block.name, &View::new(&[], &[0])?)?;
    }
    let shape = [architecture.classes, architecture.features];
    for (name, shape) in [("fc.weight", &shape[..]), ("fc.bias", &shape[..1])] {
        file.insert_tensor(name, &View::new(&weights.finite(name, shape)?, shape)?)?;
    }
    Ok(file)
}

fn insert_folded(file: &mut ModelFile, weights: &Weights, conv: &ConvSpec) -> Result<()> {
    let norm = |part| weights.finite(&format!("{}.{part}", conv.norm), &[conv.outputs]);
    let (scale, mean, variance) = (norm("weight")?, norm("running_mean")?, norm("running_var")?);
    let name = format!("{}.weight", conv.name);
    let shape = [conv.outputs, conv.inputs, conv.kernel, conv.kernel];
    let (mut filters, mut bias) = (weights.finite(&name, &shape)?, norm("bias")?);
    let depth = filters.len() / conv.outputs;
    for (i, filter) in filters.chunks_mut(depth).enumerate() {
        let factor = scale[i] / (variance[i] + NORM_EPSILON).sqrt();
        filter.iter_mut().for_each(|weight| *weight *= factor);
        bias[i] -= factor * mean[i];
    }
    // A negative variance shows only here.
    for values in [&filters, &bias] {
        check_finite(&format!("{} or {}", conv.name, conv.norm), values)?;
    }
    file.insert_tensor(&name, &View::new(&filters, &shape)?)?;
    Ok(file.insert_tensor(&format!("{}.bias", conv.name), &View::from(&bias[..]))?)
}
