//! One table for a token's place and its type, so that BERT and RoBERTa are the same network.

use anyhow::{Result, ensure};

use super::{Batch, Config};
use crate::json::Json;

/// How an encoder's table of positions is laid out: the checkpoint's rows for each token type in
/// turn, with that type's own row added in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Positions {
    /// The rows in the checkpoint.
    pub stored: usize,
    /// RoBERTa's padding token. Its id is also its own row, after which the other tokens' rows start.
    padding: Option<u32>,
    types: usize,
}

impl Positions {
    /// BERT's, for lone sentences, which have only the first token type.
    pub fn plain(config: &Config) -> Self {
        Self {
            stored: config.max_position_embeddings,
            padding: None,
            types: 1,
        }
    }

    /// Those of the `config.json` that gave `config`, for `pairs` of texts or for lone ones.
    pub fn new(json: &Json, config: &Config, pairs: bool) -> Result<Self> {
        let padding = match json.value["model_type"] == "bert" {
            true => None,
            false => Some(json.get("pad_token_id")?.unwrap_or(1)),
        };
        let types = if pairs {
            config.type_vocab_size.min(2)
        } else {
            1
        };
        let positions = Self {
            padding,
            types,
            ..Self::plain(config)
        };
        ensure!(
            positions.longest() > 0,
            "its max_position_embeddings leaves no position for a token"
        );
        Ok(positions)
    }

    pub fn rows(self) -> usize {
        self.stored.saturating_mul(self.types)
    }

    /// The most tokens that a sequence may have.
    pub fn longest(self) -> usize {
        self.stored.saturating_sub(self.first())
    }

    /// `config`, as a framework's network must take it.
    pub fn sized(self, config: &Config) -> Config {
        Config {
            max_position_embeddings: self.rows(),
            ..config.clone()
        }
    }

    /// The table, from the checkpoint's two.
    pub fn table(self, places: &[f32], types: &[f32], hidden: usize) -> Vec<f32> {
        let added = |kind: &[f32]| {
            Vec::from_iter(
                places
                    .iter()
                    .zip(kind.iter().cycle())
                    .map(|(place, kind)| place + kind),
            )
        };
        types
            .chunks(hidden)
            .take(self.types)
            .flat_map(added)
            .collect()
    }

    /// [`Batch::pack`], with each token's row in the table. `types` has one for each token, or none.
    pub fn pack(
        self,
        sequences: &[impl AsRef<[u32]>],
        types: &[u32],
        config: &Config,
    ) -> Result<Batch> {
        let mut batch = Batch::pack(
            sequences,
            &Config {
                max_position_embeddings: self.longest(),
                ..config.clone()
            },
        )?;
        for (start, length) in Vec::from_iter(batch.spans()) {
            let mut next = self.first() as u32;
            for token in start..start + length {
                let kind = types.get(token).copied().unwrap_or(0);
                ensure!(
                    (kind as usize) < self.types,
                    "the tokenizer gives the token type {kind}, which the model lacks"
                );
                let padding = self.padding.filter(|&padding| padding == batch.ids[token]);
                batch.positions[token] = kind * self.stored as u32 + padding.unwrap_or(next);
                next += u32::from(padding.is_none());
            }
        }
        Ok(batch)
    }

    fn first(self) -> usize {
        self.padding.map_or(0, |padding| padding as usize + 1)
    }
}
