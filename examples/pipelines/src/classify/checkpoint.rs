//! A timm checkpoint as a model file, which either framework loads as it does a saved model.

use std::path::Path;

use anyhow::{Context, Result};
use quantlane::{ModelFile, View};

use super::{Architecture, ConvSpec, NORM_EPSILON};
use crate::hub::{Weights, check_finite};

/// The float layers of the checkpoint at `path`, with the batch norms folded into the convolutions,
/// and the text `architecture`.
///
/// # Errors
/// As [`Architecture::read`], and if a weight is not finite.
pub fn read_checkpoint(path: &Path) -> Result<ModelFile> {
    let weights = Weights::load(path)?;
    let architecture = Architecture::of(&weights, path)?;
    convert(&weights, &architecture).with_context(|| format!("cannot use {}", path.display()))
}

fn convert(weights: &Weights, architecture: &Architecture) -> Result<ModelFile> {
    let mut file = ModelFile::new();
    file.insert_text("architecture", &architecture.to_json()?)?;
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
    let (mut filters, mut bias) = (weights.finite(&name, &conv.shape())?, norm("bias")?);
    let depth = filters.len() / conv.outputs;
    for (i, filter) in filters.chunks_mut(depth).enumerate() {
        let factor = scale[i] / (variance[i] + NORM_EPSILON as f32).sqrt();
        filter.iter_mut().for_each(|weight| *weight *= factor);
        bias[i] -= factor * mean[i];
    }
    // A negative variance shows only here.
    for values in [&filters, &bias] {
        check_finite(&format!("{} or {}", conv.name, conv.norm), values)?;
    }
    file.insert_tensor(&name, &View::new(&filters, &conv.shape())?)?;
    Ok(file.insert_tensor(&format!("{}.bias", conv.name), &View::from(&bias[..]))?)
}
