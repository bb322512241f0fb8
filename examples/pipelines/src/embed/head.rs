//! From token states to embeddings: pooling, dense layers and normalization.
//!
//! It is all basic arithmetic in a fixed order, so the bits are the same on every machine.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Batch;

/// Scales `row` to length 1, with the same bits on every machine. Zeros stay zeros.
pub fn normalize(row: &mut [f32]) {
    let length = dot(row, row).sqrt().max(1e-12);
    for value in row {
        *value = (f64::from(*value) / length) as f32;
    }
}

/// What follows the encoder. The default is the mean of the tokens.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Head {
    /// Their results are joined.
    pub pooling: Vec<Pooling>,
    pub layers: Vec<Dense>,
    /// How many of the first values are kept.
    pub truncate_dim: Option<usize>,
}

impl Default for Head {
    fn default() -> Self {
        Self {
            pooling: vec![Pooling::Mean],
            layers: Vec::new(),
            truncate_dim: None,
        }
    }
}

impl Head {
    /// Refuses layers that do not fit each other, or states that are `hidden` wide.
    pub fn check(&self, hidden: usize) -> Result<()> {
        ensure!(!self.pooling.is_empty(), "its pooling_mode is empty");
        ensure!(self.truncate_dim != Some(0), "its truncate_dim is 0");
        let mut width = hidden.saturating_mul(self.pooling.len());
        for layer in &self.layers {
            let Dense {
                name, weight, bias, ..
            } = layer;
            ensure!(
                !bias.is_empty() && width.checked_mul(bias.len()) == Some(weight.len()),
                "the layer {name} has {} weights, which do not take {width} features to {}",
                weight.len(),
                bias.len()
            );
            ensure!(
                weight.iter().chain(bias).all(|value| value.is_finite()),
                "the layer {name} has a weight that is not finite"
            );
            width = bias.len();
        }
        Ok(())
    }

    /// The embeddings of `batch`, one after another, from `hidden` values for each token.
    pub fn apply(&self, states: &[f32], hidden: usize, batch: &Batch) -> Result<Vec<f32>> {
        ensure!(
            states.len() == batch.ids.len() * hidden,
            "the encoder's states are not {hidden} wide"
        );
        if *self == Self::default() {
            return Ok(batch.pool(states));
        }
        let embed = |(start, length)| {
            let states = &states[start * hidden..][..length * hidden];
            let features = self.pooling.iter().flat_map(|pooling| {
                (0..hidden).map(move |i| pooling.apply(states[i..].iter().step_by(hidden)))
            });
            let mut x = self
                .layers
                .iter()
                .fold(features.collect(), |x, layer| layer.apply(x));
            x.truncate(self.truncate_dim.unwrap_or(usize::MAX));
            normalize(&mut x);
            x
        };
        Ok(batch.spans().flat_map(embed).collect())
    }
}

/// The values of `pooling_mode` in sentence-transformers.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    Cls,
    Max,
    Mean,
    #[serde(rename = "mean_sqrt_len_tokens")]
    MeanSqrtLen,
    WeightedMean,
    LastToken,
}

impl Pooling {
    /// Pools one feature over the tokens of a sentence.
    fn apply<'a>(self, values: impl ExactSizeIterator<Item = &'a f32>) -> f32 {
        let count = values.len() as f64;
        let mut values = values.map(|&value| f64::from(value));
        let pooled = match self {
            Self::Cls => values.next().unwrap_or_default(),
            Self::LastToken => values.last().unwrap_or_default(),
            // Unlike `f64::max`, this keeps a NaN, and does not leave the sign of zero open.
            Self::Max => values.fold(f64::NEG_INFINITY, |max, value| {
                if value > max || value.is_nan() {
                    value
                } else {
                    max
                }
            }),
            Self::Mean => values.sum::<f64>() / count,
            Self::MeanSqrtLen => values.sum::<f64>() / count.sqrt(),
            Self::WeightedMean => {
                let terms = values
                    .zip(1u32..)
                    .map(|(value, place)| value * f64::from(place));
                terms.sum::<f64>() / (count * (count + 1.0) / 2.0)
            }
        };
        pooled as f32
    }
}

/// A linear layer and its activation. It runs once for a sentence, so it stays in f32.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Dense {
    /// Its folder in the model.
    pub name: String,
    /// Whether its input is first scaled to length 1.
    pub normalize_input: bool,
    pub activation: Activation,
    /// `[outputs, inputs]`. Like the bias, it is saved as a tensor.
    #[serde(skip)]
    pub weight: Vec<f32>,
    #[serde(skip)]
    pub bias: Vec<f32>,
}

impl Dense {
    fn apply(&self, mut x: Vec<f32>) -> Vec<f32> {
        if self.normalize_input {
            normalize(&mut x);
        }
        let rows = self.weight.chunks(x.len()).zip(&self.bias);
        rows.map(|(row, &bias)| self.activation.apply(dot(row, &x) + f64::from(bias)) as f32)
            .collect()
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    Identity,
    Relu,
    Tanh,
}

impl Activation {
    fn apply(self, x: f64) -> f64 {
        match self {
            Self::Relu if x < 0.0 => 0.0,
            Self::Identity | Self::Relu => x,
            Self::Tanh => tanh(x),
        }
    }
}

/// Lambert's continued fraction, since the last bit of `f64::tanh` depends on the platform.
fn tanh(x: f64) -> f64 {
    // Past this, the result rounds to 1 in f32.
    let x = x.clamp(-10.0, 10.0);
    let levels = (0..30).rev().map(|level| f64::from(2 * level + 1));
    x / levels.fold(61.0, |below, odd| odd + x * x / below)
}

/// Of two embeddings, which have length 1, it is their cosine.
pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    let terms = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
    terms.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tanh_is_exact_in_f32() {
        for x in (-3000..3000)
            .map(|i| f64::from(i) / 100.0)
            .chain([1e-30, 1e300])
        {
            assert_eq!(tanh(x) as f32, x.tanh() as f32, "{x}");
        }
    }

    #[test]
    fn rows_of_any_size_are_normalized() {
        for (mut row, unit) in [
            ([3.0, -4.0], [0.6, -0.8]),
            ([0.0; 2], [0.0; 2]),
            ([0.0, 1e30], [0.0, 1.0]),
        ] {
            normalize(&mut row);
            assert_eq!(row, unit);
        }
    }
}
