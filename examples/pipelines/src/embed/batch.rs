//! Sentences laid end to end, so that no work goes into padding.

use anyhow::{Result, bail, ensure};

use super::Config;
use super::head::normalize;

/// The tokens of one or more sentences. All but `lengths` have one entry for each token.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// Each token's row in the table of words.
    pub ids: Vec<u32>,
    /// Each token's place in its sentence.
    pub positions: Vec<u32>,
    /// The number of tokens in each sentence.
    pub lengths: Vec<usize>,
}

impl Batch {
    /// Packs sentences of token ids for the model that `config` describes.
    ///
    /// # Errors
    /// If there are none, if one is empty or longer than the table of positions, or if an id is
    /// outside the vocabulary.
    pub fn pack(sentences: &[impl AsRef<[u32]>], config: &Config) -> Result<Self> {
        ensure!(!sentences.is_empty(), "a batch needs a sentence");
        let (words, longest) = (config.vocab_size, config.max_position_embeddings);
        let mut batch = Self::default();
        for ids in sentences.iter().map(AsRef::as_ref) {
            let length = ids.len();
            ensure!(
                (1..=longest).contains(&length),
                "a sentence has {length} tokens, but the model takes 1 to {longest}"
            );
            if let Some(id) = ids.iter().find(|&&id| id as usize >= words) {
                bail!("token {id} is outside the model's vocabulary of {words}");
            }
            batch.ids.extend(ids);
            batch.positions.extend((0..).take(length));
            batch.lengths.push(length);
        }
        Ok(batch)
    }

    /// The mean of each sentence's token `states`, scaled to length 1, one after another. Unlike
    /// with a framework's reductions, the bits are the same on every CPU.
    pub fn pool(&self, states: &[f32]) -> Vec<f32> {
        let width = states.len().checked_div(self.ids.len()).unwrap_or(0).max(1);
        // The sums point where the means do.
        let mut sums = vec![0.0; self.lengths.len() * width];
        for (sum, (start, length)) in sums.chunks_mut(width).zip(self.spans()) {
            for state in states.chunks(width).skip(start).take(length) {
                sum.iter_mut()
                    .zip(state)
                    .for_each(|(sum, value)| *sum += value);
            }
            normalize(sum);
        }
        sums
    }

    /// Each sentence's first token and length.
    pub fn spans(&self) -> impl Iterator<Item = (usize, usize)> {
        self.lengths.iter().scan(0, |end, &length| {
            *end += length;
            Some((*end - length, length))
        })
    }
}
