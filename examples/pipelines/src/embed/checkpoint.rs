//! A BERT checkpoint as a model file, which either framework loads as it does a saved model.

use std::path::Path;

use anyhow::Result;
use quantlane::{ModelFile, View};

use super::Config;
use crate::hub::Weights;

/// The float layers of the checkpoint at `path`, which has the tensor names of transformers, under
/// the names that saved models have.
///
/// # Errors
/// If the file cannot be read, or a tensor is missing, is not finite or does not fit `config`.
pub fn read_checkpoint(config: &Config, path: &Path) -> Result<ModelFile> {
    let weights = Weights::load(path)?;
    // A checkpoint with a task's head keeps its encoder under this name.
    let nested = weights
        .shape("bert.embeddings.word_embeddings.weight")
        .is_some();
    let mut to = Converter {
        weights,
        prefix: if nested { "bert." } else { "" },
        file: ModelFile::new(),
    };
    let (hidden, inner) = (config.hidden_size, config.intermediate_size);

    let shape = [config.vocab_size, hidden];
    to.insert(
        "words",
        &to.read("embeddings.word_embeddings.weight", &shape)?,
        &shape,
    )?;
    let shape = [config.max_position_embeddings, hidden];
    let mut positions = to.read("embeddings.position_embeddings.weight", &shape)?;
    let types = to.read(
        "embeddings.token_type_embeddings.weight",
        &[config.type_vocab_size, hidden],
    )?;
    // A lone sentence has only the first token type.
    let first = types.iter().take(hidden).cycle();
    positions
        .iter_mut()
        .zip(first)
        .for_each(|(sum, value)| *sum += value);
    to.insert("positions", &positions, &shape)?;
    to.norm("norm", "embeddings.LayerNorm", hidden)?;

    for i in 0..config.num_hidden_layers {
        let ours = |part| format!("layers.{i}.{part}");
        let theirs = |part| format!("encoder.layer.{i}.{part}");
        let qkv = [
            "attention.self.query",
            "attention.self.key",
            "attention.self.value",
        ];
        to.linear(&ours("qkv"), &qkv.map(theirs), [hidden, hidden])?;
        to.linear(
            &ours("attention_output"),
            &[theirs("attention.output.dense")],
            [hidden, hidden],
        )?;
        to.norm(
            &ours("attention_norm"),
            &theirs("attention.output.LayerNorm"),
            hidden,
        )?;
        to.linear(
            &ours("intermediate"),
            &[theirs("intermediate.dense")],
            [inner, hidden],
        )?;
        to.linear(&ours("output"), &[theirs("output.dense")], [hidden, inner])?;
        to.norm(&ours("output_norm"), &theirs("output.LayerNorm"), hidden)?;
    }
    Ok(to.file)
}

struct Converter {
    weights: Weights,
    prefix: &'static str,
    file: ModelFile,
}

impl Converter {
    fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.weights
            .finite(&format!("{}{name}", self.prefix), shape)
    }

    fn insert(&mut self, name: &str, values: &[f32], shape: &[usize]) -> Result<()> {
        Ok(self.file.insert_tensor(name, &View::new(values, shape)?)?)
    }

    /// One layer with the outputs of all of `parts`, each of which has `shape`.
    fn linear(&mut self, name: &str, parts: &[String], shape: [usize; 2]) -> Result<()> {
        for (tensor, rank) in [("weight", 2), ("bias", 1)] {
            let mut values = Vec::new();
            for part in parts {
                let more = self.read(&format!("{part}.{tensor}"), &shape[..rank])?;
                values.try_reserve_exact(more.len())?;
                values.extend(more);
            }
            self.insert(
                &format!("{name}.{tensor}"),
                &values,
                &[parts.len() * shape[0], shape[1]][..rank],
            )?;
        }
        Ok(())
    }

    fn norm(&mut self, name: &str, source: &str, len: usize) -> Result<()> {
        // The first BERT checkpoints have TensorFlow's names.
        for (tensor, old) in [("weight", "gamma"), ("bias", "beta")] {
            let has_old = self
                .weights
                .shape(&format!("{}{source}.{old}", self.prefix))
                .is_some();
            let values = self.read(
                &format!("{source}.{}", if has_old { old } else { tensor }),
                &[len],
            )?;
            self.insert(&format!("{name}.{tensor}"), &values, &[len])?;
        }
        Ok(())
    }
}
