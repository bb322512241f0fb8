//! Some queries of the heads that share one key head.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::memory::{Memory, read};
use super::product::{Lanes, Product};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::simd::math::exp;
use crate::simd::{BLOCK, Floats, LANES, Level, dispatch, fixed_order, four};
use crate::view::View;

/// The keys whose values are weighed together, while they are in the L1 cache.
const KEYS: usize = 64;

/// What all the blocks of a call share.
pub(crate) struct Call<'a> {
    pub(crate) q: &'a View<'a, f32>,
    /// `[heads, queries, keys]`, where the first two may be 1.
    pub(crate) bias: Option<&'a View<'a, f32>>,
    pub(crate) key_heads: usize,
    /// The query heads of each key head.
    pub(crate) group: usize,
    pub(crate) value_depth: usize,
    pub(crate) scale: f32,
    pub(crate) causal: bool,
}

/// A sequence's rows in `q`, and in `k` and `v`.
#[derive(Clone)]
pub(crate) struct Sequence {
    pub(crate) queries: Range<usize>,
    pub(crate) keys: Range<usize>,
}

/// One thread's working memory, linear in the length. A row is one head of one query.
#[derive(Default)]
pub(super) struct Block {
    queries: Buffer<f32>,
    scores: Buffer<f32>,
    results: Buffer<f32>,
    totals: Vec<f32>,
}

impl Block {
    /// Attends for `queries` of a sequence, counted from its start, in the heads of key head `head`.
    /// Gives each row's result.
    pub(super) fn attend(
        &mut self,
        level: Level,
        op: &'static str,
        call: &Call,
        (memory, head): (&Memory, usize),
        (sequence, queries): (&Sequence, Range<usize>),
    ) -> Result<impl Iterator<Item = &[f32]>> {
        let (group, depth, units) = (call.group, memory.depth, memory.units);
        let visible = |query: usize| match call.causal {
            true => (query + 1 + sequence.keys.len()).saturating_sub(sequence.queries.len()),
            false => sequence.keys.len(),
        };
        let (rows, common, most) = (
            queries.len() * group,
            visible(queries.start),
            visible(queries.end - 1),
        );
        let pitch = most.max(1).next_multiple_of(BLOCK);
        self.queries.grow(op, rows.saturating_mul(depth))?;
        self.scores.grow(op, rows.saturating_mul(pitch))?;
        self.results.grow(op, rows.saturating_mul(units * LANES))?;

        for (query, to) in queries.clone().zip(self.queries.chunks_mut(group * depth)) {
            read(
                call.q,
                sequence.queries.start + query,
                head * group * depth,
                to.iter_mut(),
            );
        }
        let (a, b) = ((&self.queries[..], depth), (memory.keys(), 1, depth));
        let scores = Product {
            a,
            b,
            rows,
            terms: depth,
            units: most.div_ceil(LANES),
            resume: false,
        };
        scores.run(level, self.scores.as_chunks_mut().0, pitch / LANES);

        self.totals.clear();
        for (row, scores) in self.scores.chunks_mut(pitch).take(rows).enumerate() {
            let (query, mut scale) = (queries.start + row / group, call.scale);
            let seen = visible(query);
            if let Some(bias) = call.bias {
                add_bias(
                    &mut scores[..seen],
                    scale,
                    bias,
                    [head * group + row % group, query],
                );
                scale = 1.0;
            }
            self.totals
                .push(dispatch!(level, simd => weigh(simd, scores, seen, scale)));
        }

        // A key that a query does not see takes no part, even if its value is not finite.
        let results = &mut self.results.as_chunks_mut::<LANES>().0[..rows * units];
        results.fill([0.0; LANES]);
        let shared = (0..common)
            .step_by(KEYS)
            .map(|first| (0..rows, first..common.min(first + KEYS)));
        let own = (0..)
            .zip(queries)
            .map(|(i, query)| (i * group..(i + 1) * group, common..visible(query)));
        for (rows, keys) in shared.chain(own).filter(|(_, keys)| !keys.is_empty()) {
            let a = (&self.scores[rows.start * pitch + keys.start..], pitch);
            let b = (&memory.values()[keys.start * units..], units, 1);
            let values = Product {
                a,
                b,
                rows: rows.len(),
                terms: keys.len(),
                units,
                resume: true,
            };
            values.run(level, &mut results[rows.start * units..], units);
        }

        let (results, len) = (self.results.chunks_mut(units * LANES), call.value_depth);
        Ok(results.zip(&self.totals).map(move |(result, &total)| {
            if total == 0.0 {
                result.fill(0.0);
            } else {
                let factor = 1.0 / total;
                result.iter_mut().for_each(|sum| *sum *= factor);
            }
            &result[..len]
        }))
    }
}

fn add_bias(scores: &mut [f32], scale: f32, bias: &View<f32>, place: [usize; 2]) {
    let (data, layout) = bias.parts();
    let step = |axis: usize| {
        if layout.shape[axis] == 1 {
            0
        } else {
            layout.strides[axis]
        }
    };
    let first = (layout.offset)
        .wrapping_add_signed(place[0] as isize * step(0) + place[1] as isize * step(1));
    if step(2) == 1 && !scores.is_empty() {
        let run = &data[first..][..scores.len()];
        scores
            .iter_mut()
            .zip(run)
            .for_each(|(score, bias)| *score = *score * scale + bias);
    } else {
        for (key, score) in (0..).zip(scores) {
            *score = *score * scale + data[first.wrapping_add_signed(key * step(2))];
        }
    }
}

/// Replaces the first `seen` scores with their softmax's numerators, and gives the sum of those. Key
/// `i` is summed in lane `i % LANES`, so the keys that are not seen add nothing but zeros.
#[inline(always)]
fn weigh<S: Simd>(simd: S, scores: &mut [f32], seen: usize, scale: f32) -> f32 {
    let scores = &mut scores[..seen.next_multiple_of(BLOCK)];
    // A scale is positive, so these stay as they are.
    scores[seen..].fill(f32::NEG_INFINITY);
    let blocks: &mut [[Lanes; 4]] = scores.as_chunks_mut().0.as_chunks_mut().0;
    let mut max = Floats::splat(simd, f32::NEG_INFINITY);
    for block in &*blocks {
        let [a, b, c, d] = four!(|i| Floats::load_array_ref(simd, &block[i]));
        max = max.max(a.max(b).max(c.max(d)));
    }
    // A NaN score makes the sum NaN, whatever `max` made of it. With no key to see, the sum is zero.
    let max = match max.to_array().into_iter().fold(f32::NEG_INFINITY, f32::max) {
        f32::NEG_INFINITY => 0.0,
        max => max * scale,
    };
    let zero = Floats::splat(simd, 0.0);
    let mut total = zero;
    for block in blocks {
        let weights = exp(
            simd,
            four!(|i| Floats::load_array_ref(simd, &block[i]) * scale - max),
        );
        total += fixed_order::quarters(weights);
        let _ = four!(|i| weights[i].store_array(&mut block[i]));
    }
    fixed_order::round([total, zero])
}
