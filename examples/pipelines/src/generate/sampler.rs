//! Choosing the next token. It uses no function of the platform's, so a seed gives one text anywhere.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::json::Json;

/// What a model's `generation_config.json` says about the tokens that may be drawn.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    top_k: Option<usize>,
    top_p: Option<f64>,
}

impl Limits {
    /// Refuses every other setting that would change which token is chosen.
    pub fn new(json: &Json) -> Result<Self> {
        let neutral = [
            ("repetition_penalty", 1.0),
            ("encoder_repetition_penalty", 1.0),
            ("typical_p", 1.0),
            ("num_beams", 1.0),
            ("num_beam_groups", 1.0),
            ("num_return_sequences", 1.0),
            ("guidance_scale", 1.0),
            ("no_repeat_ngram_size", 0.0),
            ("encoder_no_repeat_ngram_size", 0.0),
            ("diversity_penalty", 0.0),
            ("epsilon_cutoff", 0.0),
            ("eta_cutoff", 0.0),
            ("min_length", 0.0),
            ("min_new_tokens", 0.0),
            ("min_p", 0.0),
        ];
        for (key, neutral) in neutral {
            let value = json.get(key)?.unwrap_or(neutral);
            ensure!(
                value == neutral,
                "{}: {key} is {value}, but only {neutral} is supported",
                json.name
            );
        }
        json.refuse([
            "bad_words_ids",
            "begin_suppress_tokens",
            "constraints",
            "dola_layers",
            "exponential_decay_length_penalty",
            "force_words_ids",
            "forced_bos_token_id",
            "forced_decoder_ids",
            "forced_eos_token_id",
            "penalty_alpha",
            "sequence_bias",
            "stop_strings",
            "suppress_tokens",
            "token_healing",
            "top_h",
            "watermarking_config",
        ])?;
        Ok(Self {
            top_k: json.get("top_k")?.filter(|&count| count > 0),
            top_p: json.get("top_p")?,
        })
    }
}

pub struct Sampler {
    temperature: f64,
    limits: Limits,
    random: fastrand::Rng,
}

impl Sampler {
    /// At a `temperature` of 0 it is greedy.
    pub fn new(temperature: f64, seed: u64, limits: Limits) -> Self {
        Self {
            temperature,
            limits,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// `logits` must be finite, and not empty.
    pub fn choose(&mut self, logits: &[f32]) -> u32 {
        let best = likeliest(logits);
        if self.temperature == 0.0 {
            return best;
        }
        let odds =
            |logit: f32| libm::exp(f64::from(logit - logits[best as usize]) / self.temperature);
        let mut tokens = Vec::from_iter((0..).zip(logits).map(|(id, &logit)| (id, odds(logit))));
        let total = |tokens: &[(u32, f64)]| tokens.iter().map(|(_, odds)| odds).sum::<f64>();
        // Where the running sum passes that share of the total.
        let reach = |tokens: &[(u32, f64)], share: f64| {
            let mut left = share * total(tokens);
            tokens.iter().position(|(_, odds)| {
                left -= odds;
                left < 0.0
            })
        };
        if self.limits.top_k.is_some() || self.limits.top_p.is_some() {
            tokens.sort_by(|a, b| b.1.total_cmp(&a.1));
            tokens.truncate(self.limits.top_k.unwrap_or(usize::MAX));
            if let Some(last) = self.limits.top_p.and_then(|share| reach(&tokens, share)) {
                tokens.truncate(last + 1);
            }
        }
        reach(&tokens, self.random.f64()).map_or(best, |place| tokens[place].0)
    }
}

/// The first of the largest.
pub fn likeliest(logits: &[f32]) -> u32 {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    logits
        .iter()
        .position(|&logit| logit == largest)
        .unwrap_or(0) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_drawn_as_often_as_their_odds_and_the_limits_say() {
        let logits = [1.0f32, 4.0, 2.0, 3.0].map(f32::ln);
        for (temperature, top_k, top_p, odds) in [
            (0.0, None, None, [0, 1, 0, 0]),
            (1e-300, None, None, [0, 1, 0, 0]),
            (1.0, None, None, [1, 4, 2, 3]),
            (0.5, None, None, [1, 16, 4, 9]),
            (1.0, Some(3), None, [0, 4, 2, 3]),
            (1.0, None, Some(0.5), [0, 4, 0, 3]),
            (1.0, None, Some(1.0), [1, 4, 2, 3]),
            (1.0, Some(2), Some(0.5), [0, 1, 0, 0]),
        ] {
            let (mut sampler, mut counts) = (
                Sampler::new(temperature, 7, Limits { top_k, top_p }),
                [0.0; 4],
            );
            for _ in 0..20_000 {
                counts[sampler.choose(&logits) as usize] += 1.0 / 20_000.0;
            }
            let expected = odds.map(|part| f64::from(part) / f64::from(odds.iter().sum::<i32>()));
            assert!(
                counts
                    .iter()
                    .zip(expected)
                    .all(|(share, expected)| (share - expected).abs() < 0.012),
                "{counts:?} for {odds:?}"
            );
        }
    }
}
