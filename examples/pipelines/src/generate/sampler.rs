//! Choosing the next token. It uses no function of the platform's, so a seed gives one text anywhere.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::json::Json;

/// That of transformers, for a model that names none.
const DEFAULT_TOP_K: usize = 50;

/// What a model's `generation_config.json` says about the tokens that may be drawn.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    top_k: Option<usize>,
    top_p: Option<f64>,
    min_p: Option<f64>,
    /// Why no token may be drawn: a setting that is not followed, and that greedy choice ignores.
    refusal: Option<String>,
}

impl Limits {
    /// Refuses every other setting that would change which token is chosen.
    pub fn new(json: &Json) -> Result<Self> {
        let neutral = [
            ("repetition_penalty", 1.0),
            ("encoder_repetition_penalty", 1.0),
            ("num_beams", 1.0),
            ("num_beam_groups", 1.0),
            ("num_return_sequences", 1.0),
            ("guidance_scale", 1.0),
            ("no_repeat_ngram_size", 0.0),
            ("encoder_no_repeat_ngram_size", 0.0),
            ("diversity_penalty", 0.0),
            ("min_length", 0.0),
            ("min_new_tokens", 0.0),
        ];
        expect_neutral(json, &neutral)?;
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
            "watermarking_config",
        ])?;
        let cutoffs = [
            ("typical_p", 1.0),
            ("epsilon_cutoff", 0.0),
            ("eta_cutoff", 0.0),
        ];
        let drawable = expect_neutral(json, &cutoffs).and_then(|()| json.refuse(["top_h"]));
        let top_k = json.get("top_k")?.unwrap_or(DEFAULT_TOP_K);
        Ok(Self {
            top_k: Some(top_k).filter(|&count| count > 0),
            top_p: json.get("top_p")?,
            min_p: json.get("min_p")?,
            refusal: drawable.err().map(|error| format!("{error:#}")),
        })
    }
}

/// Refuses each key that has another value than the one with which it does nothing.
fn expect_neutral(json: &Json, keys: &[(&str, f64)]) -> Result<()> {
    for &(key, neutral) in keys {
        let value = json.get(key)?.unwrap_or(neutral);
        ensure!(
            value == neutral,
            "{}: {key} is {value}, but only {neutral} is supported",
            json.name
        );
    }
    Ok(())
}

pub struct Sampler {
    temperature: f64,
    limits: Limits,
    random: fastrand::Rng,
}

impl Sampler {
    /// At a `temperature` of 0 it is greedy.
    pub fn new(temperature: f64, seed: u64, limits: Limits) -> Result<Self> {
        if let Some(refusal) = limits.refusal.as_ref().filter(|_| temperature > 0.0) {
            bail!("cannot draw tokens at a --temperature: {refusal}");
        }
        Ok(Self {
            temperature,
            limits,
            random: fastrand::Rng::with_seed(seed),
        })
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
        let Limits {
            top_k,
            top_p,
            min_p,
            ..
        } = self.limits;
        if let Some(count) = top_k.filter(|count| (1..logits.len()).contains(count)) {
            // A token that ties with the last of the best stays too.
            let mut ranked = logits.to_vec();
            let least = *ranked
                .select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a))
                .1;
            tokens.retain(|&(id, _)| logits[id as usize] >= least);
        }
        if top_k.is_some() || top_p.is_some() {
            tokens.sort_by(|a, b| b.1.total_cmp(&a.1));
        }
        if let Some(last) = top_p.and_then(|share| reach(&tokens, share)) {
            tokens.truncate(last + 1);
        }
        if let Some(least) = min_p {
            // The best token's odds are 1.
            tokens.retain(|&(_, odds)| odds >= least);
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
    use std::collections::BTreeSet;

    use super::*;

    /// The tokens that are ever drawn at a temperature of 1, under that `generation_config.json`.
    fn drawn(config: &str, logits: &[f32]) -> Vec<u32> {
        let limits = Limits::new(&Json::parse("config", config).unwrap()).unwrap();
        let mut sampler = Sampler::new(1.0, 7, limits).unwrap();
        Vec::from_iter(BTreeSet::from_iter(
            (0..3000).map(|_| sampler.choose(logits)),
        ))
    }

    #[test]
    fn the_best_fifty_are_drawn_unless_the_model_says_otherwise() {
        let logits = Vec::from_iter((0..80u8).map(|id| f32::from(id) * -0.01));
        for (config, count) in [
            ("{}", 50),
            (r#"{"top_k": null}"#, 50),
            (r#"{"top_k": 60}"#, 60),
            (r#"{"top_k": 0}"#, 80),
            (r#"{"top_k": 1000}"#, 80),
            // The logarithm of 0.9 is -0.105.
            (r#"{"min_p": 0.9}"#, 11),
        ] {
            assert_eq!(drawn(config, &logits), Vec::from_iter(0..count), "{config}");
        }
        assert_eq!(drawn(r#"{"top_k": 2}"#, &[1.0, 2.0, 0.5, 1.0]), [0, 1, 3]);
    }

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
                Sampler::new(
                    temperature,
                    7,
                    Limits {
                        top_k,
                        top_p,
                        ..Limits::default()
                    },
                )
                .unwrap(),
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
