//! Attention in f32, in a fixed order.

mod memory;
mod product;

use fearless_simd::prelude::*;

use super::call::Task;
use super::heads::{Lanes, Results, write_row};
use crate::buffer::{Buffer, make_room};
use crate::error::Result;
use crate::simd::math::exp;
use crate::simd::{BLOCK, Floats, LANES, Level, dispatch, fixed_order, four};
pub(super) use memory::Memory;
use product::Product;

/// The rows of a task. More would push their scores out of the cache.
pub(super) const ROWS: usize = 24;

/// The keys whose values are weighed together, while they are in the L1 cache.
const KEYS: usize = 64;

/// One thread's working memory, linear in the length.
#[derive(Default)]
pub(super) struct Scratch {
    queries: Buffer<f32>,
    scores: Buffer<f32>,
    bias: Buffer<f32>,
    results: Buffer<f32>,
    totals: Vec<f32>,
}

impl Scratch {
    pub(super) fn attend(
        &mut self,
        level: Level,
        task: &Task,
        memory: &Memory,
        out: &mut Results,
    ) -> Result<()> {
        let (op, group, queries, units) = (
            task.call.op,
            task.call.group,
            task.queries.len(),
            memory.units,
        );
        let (rows, common, most) = (queries * group, task.visible(0), task.visible(queries - 1));
        let (pitch, query_units, has_bias) = (
            most.max(1).next_multiple_of(BLOCK),
            memory.depth.div_ceil(LANES),
            task.sequence.bias.is_some(),
        );
        self.queries
            .grow(op, rows.saturating_mul(query_units * LANES))?;
        self.scores.grow(op, rows.saturating_mul(pitch))?;
        self.bias.grow(op, usize::from(has_bias) * pitch)?;
        self.results.grow(op, rows.saturating_mul(units * LANES))?;
        self.totals.clear();
        make_room(op, &mut self.totals, rows)?;

        let q = task.q();
        dispatch!(level, simd => for (row, to) in task.rows().zip(self.queries.as_chunks_mut().0.chunks_mut(query_units)) {
            for (unit, to) in to.iter_mut().enumerate() {
                q.rows([row]).unit(simd, unit)[0].store_array(to);
            }
        });
        let (a, b) = (
            (&self.queries[..], query_units * LANES),
            (memory.keys(), 1, memory.depth),
        );
        let scores = Product {
            a,
            b,
            rows,
            terms: memory.depth,
            units: most.div_ceil(LANES),
            resume: false,
        };
        scores.run(level, self.scores.as_chunks_mut().0, pitch / LANES);

        dispatch!(level, simd => for (row, scores) in task.rows().zip(self.scores.chunks_mut(pitch)) {
            let (seen, mut scale) = (task.visible(row[0]), task.call.scale);
            if has_bias {
                task.read_bias(row, 0, &mut self.bias[..seen]);
                for (score, bias) in scores.iter_mut().zip(&self.bias[..seen]) {
                    *score = *score * scale + bias;
                }
                scale = 1.0;
            }
            self.totals.push(weigh(simd, scores, seen, scale));
        });

        // A key that a query does not see takes no part, even if its value is not finite.
        let results = &mut self.results.as_chunks_mut::<LANES>().0[..rows * units];
        results.fill([0.0; LANES]);
        let shared = (0..common)
            .step_by(KEYS)
            .map(|first| (0..rows, first..common.min(first + KEYS)));
        let own = (0..queries).map(|query| {
            (
                query * group..(query + 1) * group,
                common..task.visible(query),
            )
        });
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

        dispatch!(level, simd => for ((row, result), &total) in task.rows().zip(results.chunks(units)).zip(&self.totals) {
            let (factor, zero) = (1.0 / total, Floats::splat(simd, 0.0));
            write_row!(out.row(row), |unit| if total == 0.0 { zero } else { Floats::load_array_ref(simd, &result[unit]) * factor });
        });
        Ok(())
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
    let max = match max.reduce_max() {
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
