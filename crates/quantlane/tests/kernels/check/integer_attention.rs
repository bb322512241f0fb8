//! Integer attention: its definition in scalars, bit for bit, and f64 within a bound.

use std::f32::consts::{LN_2, LOG2_E};

use fastrand::Rng;
use quantlane::AttentionOptions;

use super::decoder::in_pieces;
use super::transformer::moderate;
use crate::support::{Tensor, assert_array, contexts, pick};

const KEYS: usize = 64;
const OCTAVE: f32 = (1 << 23) as f32;

/// A row's codes and its greatest magnitude, unless it is not finite.
fn quantize(row: &[f32]) -> Option<(Vec<i32>, f32)> {
    let reach = row
        .iter()
        .fold((-50f32).exp2(), |most, x| most.max(x.abs()));
    let codes = row
        .iter()
        .map(|x| (x * (127.0 / reach)).round_ties_even() as i32);
    row.iter()
        .all(|x| x.is_finite())
        .then(|| (codes.collect(), reach))
}

/// `row`, padded to a multiple of 16, after Hadamard transforms of up to 64 values. It also gives their length.
fn rotate(row: &[f32]) -> (Vec<f32>, usize) {
    let mut row = row.to_vec();
    row.resize(row.len().next_multiple_of(16), 0.0);
    let len = 1 << row.len().trailing_zeros().min(6);
    for gap in [1, 2, 4, 8, 16, 32].into_iter().filter(|&gap| gap < len) {
        for i in (0..row.len()).filter(|i| i & gap == 0) {
            (row[i], row[i + gap]) = (row[i] + row[i + gap], row[i] - row[i + gap]);
        }
    }
    (row, len)
}

/// Subtracts the mean of the `rows` from each, and gives it.
fn centre(rows: &mut [Vec<f32>]) -> Vec<f32> {
    let mean = Vec::from_iter((0..rows[0].len()).map(|d| {
        let [a, b, c, d] = [0, 1, 2, 3].map(|first| {
            rows.iter()
                .skip(first)
                .step_by(4)
                .fold(0.0, |sum, row| sum + row[d])
        });
        ((a + b) + (c + d)) * (1.0 / rows.len() as f32)
    }));
    rows.iter_mut()
        .for_each(|row| row.iter_mut().zip(&mean).for_each(|(x, mean)| *x -= mean));
    mean
}

/// About `255 * 2^(exponent / OCTAVE)`.
fn weight(exponent: f32) -> f32 {
    let bits = (exponent as i32).saturating_add(0x4272_de00).max(0) as u32;
    let offset = f32::from_bits(bits & 0x7f_ffff | 127 << 23) - 1.4853;
    f32::from_bits(bits) * (offset * offset + 4.03)
}

/// `2^(exponent / OCTAVE)`.
fn power(exponent: f32) -> f32 {
    let (x, twos) = (exponent / OCTAVE, (exponent / OCTAVE).round_ties_even());
    let series = [0.055_504_11, 0.240_226_5, LN_2, 1.0]
        .iter()
        .fold(0.009_618_129, |sum, term| sum * (x - twos) + term);
    if x < -100.0 {
        0.0
    } else {
        series * f32::from_bits(((127.0 + twos) as u32) << 23)
    }
}

/// About `OCTAVE * log2(x)`.
fn logarithm(x: f32) -> f32 {
    let fraction = (x.to_bits() & 0x7f_ffff) as f32;
    (x.to_bits() as i32 - (127 << 23)) as f32 + fraction * (fraction * (-0.3466 / OCTAVE) + 0.3466)
}

/// One head. `biases` has one for each key that a query sees, or `None` for each if there is no bias.
fn define(
    [q, mut k, mut v]: [Vec<Vec<f32>>; 3],
    depth: usize,
    scale: f32,
    is_dense: bool,
    biases: impl Fn(usize) -> Vec<Option<f32>>,
) -> Vec<Vec<f32>> {
    let is_centred = is_dense && !k.is_empty();
    let mean = if is_centred {
        [centre(&mut k), centre(&mut v)][1].clone()
    } else {
        vec![0.0; depth]
    };
    let changed = |row: &[f32]| {
        if is_centred {
            (row.to_vec(), 1)
        } else {
            rotate(row)
        }
    };
    let tokens = Vec::from_iter(
        k.iter()
            .zip(&v)
            .map(|(k, v)| quantize(&changed(k).0).zip(quantize(v))),
    );
    let attend = |(number, query): (usize, &Vec<f32>)| {
        let (query, gain) = changed(query);
        let (query, reach) = quantize(&query)?;
        let slope = (reach * (scale * (LOG2_E * OCTAVE / 127.0) / gain as f32))
            .clamp(f32::MIN_POSITIVE, f32::MAX);
        let (mut results, mut totals, mut peak) = (vec![0.0; depth], [0.0; 16], f32::MIN);
        for (tokens, biases) in tokens.chunks(KEYS).zip(biases(number).chunks(KEYS)) {
            let mut seen = Vec::new();
            for (lane, (token, &bias)) in tokens
                .iter()
                .zip(biases)
                .enumerate()
                .filter(|(_, (_, bias))| **bias != Some(f32::NEG_INFINITY))
            {
                let ((key, key_reach), value) = token
                    .as_ref()
                    .filter(|_| bias.is_none_or(|bias| bias < 1e30))?;
                let dot: i32 = query.iter().zip(key).map(|(a, b)| a * b).sum();
                let score = dot as f32 * (key_reach * (1.0 / 127.0)) * slope + logarithm(value.1);
                seen.push((
                    lane % 16,
                    bias.map_or(score, |bias| score + (bias * (LOG2_E * OCTAVE)).max(-1e37)),
                    value,
                ));
            }
            let top = Some(seen.iter().fold(f32::MIN, |top, key| top.max(key.1)))
                .filter(|top| top.is_finite())?;
            let [old, own] = [peak, top].map(|own| power(own - peak.max(top)));
            peak = peak.max(top);
            let (mut terms, mut sums) = ([0.0; 16], vec![0; depth]);
            for (lane, score, (value, reach)) in seen {
                terms[lane] += weight(score - top) * (127.0 / reach);
                sums.iter_mut().zip(value).for_each(|(sum, code)| {
                    *sum += weight(score - top).round_ties_even() as i32 * code
                });
            }
            totals = std::array::from_fn(|lane| totals[lane] * old + terms[lane] * own);
            results
                .iter_mut()
                .zip(sums)
                .for_each(|(result, sum)| *result = *result * old + sum as f32 * own);
        }
        let total = (0..4).fold(totals.to_vec(), |sums, _| {
            sums.chunks(2).map(|pair| pair[0] + pair[1]).collect()
        })[0];
        let factor = if total > 0.0 { 1.0 / total } else { 0.0 };
        Some(
            results
                .iter()
                .zip(&mean)
                .map(|(result, mean)| result * factor + mean)
                .collect(),
        )
    };
    q.iter()
        .enumerate()
        .map(|query| attend(query).unwrap_or(vec![f32::NAN; depth]))
        .collect()
}

pub fn integer_attention(rng: &mut Rng, shape: &[usize]) {
    let (key_heads, group, len) = (
        rng.usize(1..=2),
        pick(rng, &[1, 1, 3]),
        shape.iter().sum::<usize>(),
    );
    let [depth, value_depth] = [(); 2].map(|()| pick(rng, &[1, 3, 3, 16, 21, 32, 64, 100]));
    let (heads, queries, keys) = (
        key_heads * group,
        len % 19,
        pick(rng, &[len % 19, len % 70, len % 150]),
    );
    let options = AttentionOptions::new(heads)
        .with_key_heads(key_heads)
        .with_causal(rng.bool())
        .with_integer(true)
        .with_scale(pick(rng, &[0.2, 0.2, 9.0]));
    let mut draw = |shape: &[usize]| {
        let range = pick(rng, &[2.0, 2.0, 2.0, 2.0, 1e-20, 1e12, 0.0]);
        let mut x = moderate(rng, shape, range);
        if rng.u8(..12) == 0 && !x.data.is_empty() {
            let place = rng.usize(..x.data.len());
            x.data[place] = pick(rng, &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MIN]);
        }
        x
    };
    let operands = [
        [queries, heads * depth],
        [keys, key_heads * depth],
        [keys, key_heads * value_depth],
    ]
    .map(|shape| draw(&shape));
    let mut bias = draw(&[heads, queries, keys]);
    bias.data
        .iter_mut()
        .filter(|bias| (-2.0..-1.0).contains(*bias))
        .for_each(|bias| *bias = f32::NEG_INFINITY);
    let (bias, values) = (
        Some(bias).filter(|_| rng.u8(..3) == 0),
        operands.each_ref().map(Tensor::values),
    );

    let (biases, mut expected) = (
        bias.as_ref().map(Tensor::values),
        vec![0.0; queries * heads * value_depth],
    );
    for head in 0..heads {
        let rows = [
            (0, head, depth),
            (1, head / group, depth),
            (2, head / group, value_depth),
        ]
        .map(|(i, head, depth)| {
            values[i]
                .chunks(operands[i].shape[1])
                .map(|row| row[head * depth..][..depth].to_vec())
                .collect()
        });
        let seen = |query: usize| {
            let visible = if options.causal {
                (query + 1 + keys).saturating_sub(queries)
            } else {
                keys
            };
            (0..visible)
                .map(|key| {
                    biases
                        .as_ref()
                        .map(|all| all[(head * queries + query) * keys + key])
                })
                .collect()
        };
        for (query, row) in define(
            rows,
            value_depth,
            options.scale.unwrap(),
            !options.causal && bias.is_none(),
            seen,
        )
        .iter()
        .enumerate()
        {
            expected[(query * heads + head) * value_depth..][..value_depth].copy_from_slice(row);
        }
    }
    let [q, k, v] = operands.each_ref().map(Tensor::view);
    for cx in contexts() {
        let y = quantlane::attention(
            &cx,
            &q,
            &k,
            &v,
            bias.as_ref().map(Tensor::view).as_ref(),
            &[(queries, keys)],
            options,
        );
        assert_array(y.unwrap(), &[queries, heads * value_depth], &expected);
    }
    let widths = operands.each_ref().map(|x| x.shape[1]);
    in_pieces(
        rng,
        [0, 1, 2].map(|i| (values[i].clone(), widths[i])),
        queries.min(keys),
        options.with_causal(true),
    );
}

#[cfg(test)]
mod tests {
    use quantlane::{Context, KvCache, View};

    use super::*;

    /// Nearly normal values with a deviation of 1.
    fn normal(rng: &mut Rng, len: usize) -> Vec<f32> {
        (0..len)
            .map(|_| 2.0 * (rng.f32() + rng.f32() + rng.f32()) - 3.0)
            .collect()
    }

    #[test]
    fn it_is_within_two_percent_of_float() {
        let (cx, rng) = (Context::new().unwrap(), &mut Rng::with_seed(1));
        for (tokens, depth, causal) in [
            (5, 8, false),
            (128, 32, false),
            (700, 64, false),
            (300, 64, true),
            (90, 80, true),
        ] {
            let (operands, options) = (
                [(); 3].map(|()| normal(rng, tokens * depth)),
                AttentionOptions::new(1).with_causal(causal),
            );
            let [q, k, v] = operands
                .each_ref()
                .map(|x| View::new(x, &[tokens, depth]).unwrap());
            let [float, integer] = [false, true].map(|integer| {
                quantlane::attention(
                    &cx,
                    &q,
                    &k,
                    &v,
                    None,
                    &[(tokens, tokens)],
                    options.with_integer(integer),
                )
                .unwrap()
                .into_vec()
            });
            let change: f32 = float
                .iter()
                .zip(integer)
                .map(|(a, b)| (a - b).powi(2))
                .sum();
            let error = (change / float.iter().map(|y| y * y).sum::<f32>()).sqrt();
            assert!(
                (0.001..0.02).contains(&error),
                "{error} at {tokens} tokens of {depth}"
            );
        }
    }

    #[test]
    fn a_cache_of_several_blocks_is_small_and_has_the_prompts_bits() {
        let (rng, options) = (
            &mut Rng::with_seed(2),
            AttentionOptions::new(2).with_key_heads(1).with_causal(true),
        );
        let operands = [128, 64, 64].map(|width| (normal(rng, 1024 * width), width));
        let [float, integer] = [false, true].map(|integer| {
            let ([q, k, v], mut cache) = (
                operands
                    .each_ref()
                    .map(|(x, width)| View::new(x, &[1024, *width]).unwrap()),
                KvCache::new(options.with_integer(integer)),
            );
            cache
                .attend(&Context::new().unwrap(), &q, &k, &v, None)
                .unwrap();
            cache.size_in_bytes()
        });
        assert!(
            integer * 10 < float * 3,
            "{integer} bytes, and {float} in float"
        );
        in_pieces(rng, operands, 200, options.with_integer(true));
    }
}
