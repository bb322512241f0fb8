//! A BERT or RoBERTa checkpoint as a model file.

use std::path::Path;

use anyhow::Result;
use quantlane::ModelFile;

use super::Config;
use super::positions::Positions;
use crate::checkpoint::Converter;
use crate::hub::Weights;

/// The float layers of the checkpoint at `path`, which has the tensor names of transformers,
/// under the names that saved models have.
///
/// # Errors
/// If the file cannot be read, or a tensor is missing, is not finite or does not fit `config`.
pub fn read_bert(config: &Config, path: &Path) -> Result<ModelFile> {
    Ok(read_encoder(config, Positions::plain(config), path)?.file)
}

/// [`read_bert`] for any encoder, to which a head can be added.
pub(crate) fn read_encoder(
    config: &Config,
    positions: Positions,
    path: &Path,
) -> Result<Converter> {
    const WORDS: &str = "embeddings.word_embeddings.weight";
    let weights = Weights::load(path)?;
    // A checkpoint with a task's head keeps its encoder under one of these names.
    let prefix = ["bert.", "roberta."]
        .into_iter()
        .find(|prefix| weights.shape(&format!("{prefix}{WORDS}")).is_some());
    let mut to = Converter::new(weights, prefix.unwrap_or_default());
    let (hidden, inner) = (config.hidden_size, config.intermediate_size);

    to.copy("words", WORDS, &[config.vocab_size, hidden])?;
    let places = to.read(
        "embeddings.position_embeddings.weight",
        &[positions.stored, hidden],
    )?;
    let types = to.read(
        "embeddings.token_type_embeddings.weight",
        &[config.type_vocab_size, hidden],
    )?;
    to.insert(
        "positions",
        &positions.table(&places, &types, hidden),
        &[positions.rows(), hidden],
    )?;
    to.norm("norm", "embeddings.LayerNorm", hidden)?;

    for i in 0..config.num_hidden_layers {
        to.encoder_layer(i, "attention.self", [hidden, inner], true)?;
        for (name, source) in [
            ("attention_norm", "attention.output.LayerNorm"),
            ("output_norm", "output.LayerNorm"),
        ] {
            let source = format!("encoder.layer.{i}.{source}");
            to.norm(&format!("layers.{i}.{name}"), &source, hidden)?;
        }
    }
    Ok(to)
}
