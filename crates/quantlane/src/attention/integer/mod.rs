//! Attention whose two products are exact sums of bytes. `tests/kernels/check/integer_attention.rs` defines it in scalars.
//!
//! A unit of rows goes through the keys a block at a time, with a running softmax. A value's scale is part of its key's
//! score, as an exponent, so that the bytes of the weights need no other scale. The softmax's total takes it out again.

mod memory;
mod product;
mod rows;
mod softmax;

use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;

use super::call::Task;
use super::heads::{Lanes, Results, Upcoming, write_row};
use crate::arch::{Arch, Kernels, Native, with_kernels};
use crate::buffer::Buffer;
use crate::context::Context;
use crate::error::Result;
use crate::simd::target::Dot;
use crate::simd::{Floats, Ints, LANES, across, lane_numbers, reduce_each, round_to_i32, unroll};
use memory::Block;
pub(super) use memory::{KEYS, Memory};
use product::{MR, Product, in_tiles, store_quads};
use rows::{Change, INFINITE, Words, quantize, rotation};
use softmax::{OCTAVE, power, weight};

/// The rows that go through the keys together. Whatever each has one of, such as its greatest score, fills a unit.
pub(super) const ROWS: usize = LANES;

/// One thread's working memory, whatever the length.
#[derive(Default)]
pub(super) struct Scratch(Buffer<i32>);

/// The part of that whose size is fixed.
#[derive(Clone, Copy)]
#[repr(C)]
struct Fixed {
    scores: [[Lanes; 4]; ROWS],
    weights: [[Words; 2]; ROWS],
    /// Each row's greatest scores, a lane at a time.
    tops: [Lanes; ROWS],
    /// Each row's total, a lane at a time.
    totals: [Lanes; ROWS],
    bias: [Lanes; 4],
}

// SAFETY: it is arrays of 32-bit numbers, and so has no padding.
unsafe impl bytemuck::Zeroable for Fixed {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Fixed {}

/// Up to [`ROWS`] rows of a task, on their way through the keys.
struct Pass<'a> {
    task: &'a Task<'a>,
    memory: &'a Memory,
    /// The query and the head of each.
    rows: &'a [[usize; 2]],
    /// The bits of each one's reach, and its quads.
    reach: Words,
    quads: &'a [Words],
    /// Those quads, as the products take them.
    queries: &'a mut [[Words; 2]],
    /// `[ROWS][value depth]`.
    results: &'a mut [Lanes],
    fixed: &'a mut Fixed,
    upcoming: &'a mut Upcoming,
}

impl Scratch {
    pub(super) fn attend(
        &mut self,
        cx: &Context,
        task: &Task,
        memory: &Memory,
        upcoming: &mut Upcoming,
        out: &mut Results,
    ) -> Result<()> {
        let ([units, value_units], q) = (memory.units, task.q());
        let lens = [
            size_of::<Fixed>() / size_of::<Words>(),
            units * LANES,
            units * LANES / 4,
            units * LANES / 2,
            value_units.saturating_mul(ROWS),
        ];
        self.0.grow(
            task.call.op,
            lens.into_iter()
                .fold(0, usize::saturating_add)
                .saturating_mul(LANES),
        )?;
        let mut rest = self.0.as_chunks_mut::<LANES>().0;
        let [fixed, columns, quads, queries, results] =
            lens.map(|len| rest.split_off_mut(..len).expect("it has room"));
        let (change, mut all) = (
            if memory.is_centred {
                Change::None
            } else {
                Change::Rotate
            },
            task.rows(),
        );
        while let Some(first) = all.next() {
            let (mut rows, mut count) = ([first; ROWS], 1);
            for row in all.by_ref().take(ROWS - 1) {
                (rows[count], count) = (row, count + 1);
            }
            let pass = Pass {
                task,
                memory,
                rows: &rows[..count],
                reach: quantize(
                    cx.level(),
                    &q.rows(rows),
                    change,
                    bytemuck::cast_slice_mut(columns),
                    quads,
                )
                .reach,
                quads,
                queries: queries.as_chunks_mut().0,
                results: bytemuck::cast_slice_mut(results),
                fixed: &mut bytemuck::cast_slice_mut(fixed)[0],
                upcoming,
            };
            with_kernels!(cx.kernels(), kernels => pass.start(kernels, out));
        }
        Ok(())
    }
}

impl Pass<'_> {
    fn start<K: Kernels<KR>, const KR: usize>(self, kernels: K, out: &mut Results) {
        self.run::<K::Target, KR>(kernels.target(), out);
    }

    fn run<T: Dot<KR>, const KR: usize>(mut self, target: T, out: &mut Results) {
        target.vectorize(
            #[inline(always)]
            || {
                let simd = target.simd();
                for (to, quads) in self.queries.iter_mut().zip(self.quads) {
                    store_quads::<T, KR>(Ints::load_array_ref(simd, quads), to);
                }
                let (reach, zero) = (
                    Ints::load_array_ref(simd, &self.reach),
                    Floats::splat(simd, 0.0),
                );
                let gain = if self.memory.is_centred {
                    1
                } else {
                    rotation(self.memory.units[0])
                };
                let slopes = reach.min(INFINITE).bitcast::<Floats<_>>()
                    * (self.task.call.scale * (LOG2_E * OCTAVE / 127.0) / gain as f32);
                let slopes = slopes.max(f32::MIN_POSITIVE).min(f32::MAX).to_array();

                let (most, mut peak) = (
                    self.task.visible(self.rows[self.rows.len() - 1][0]),
                    Floats::splat(simd, f32::MIN),
                );
                for (total, row) in self
                    .fixed
                    .totals
                    .iter_mut()
                    .zip(self.results.chunks_mut(self.memory.units[1]))
                {
                    zero.store_array(total);
                    row.iter_mut().for_each(
                        #[inline(always)]
                        |unit| zero.store_array(unit),
                    );
                }
                for first in (0..most).step_by(KEYS) {
                    let (block, len) = (self.memory.block(first / KEYS), KEYS.min(most - first));
                    self.score(target, &block, len.div_ceil(LANES), &slopes);
                    let factors = match len.div_ceil(LANES) {
                        4 => self.soften::<T, KR, 4>(target, &block, first, &mut peak),
                        3 => self.soften::<T, KR, 3>(target, &block, first, &mut peak),
                        2 => self.soften::<T, KR, 2>(target, &block, first, &mut peak),
                        _ => self.soften::<T, KR, 1>(target, &block, first, &mut peak),
                    };
                    self.upcoming.prefetch();
                    self.accumulate(target, &block, len.div_ceil(4), &factors);
                }

                let total = reduce_each!(load_all(simd, &self.fixed.totals), |a, b| a + b);
                let is_finite = reach.simd_lt(INFINITE) & peak.simd_lt(f32::INFINITY);
                let factors = total
                    .simd_gt(0.0)
                    .select(Floats::splat(simd, 1.0) / total, zero);
                let factors = is_finite
                    .select(factors, Floats::splat(simd, f32::NAN))
                    .to_array();
                let centre = self.memory.value_centre().as_chunks::<LANES>().0;
                for ((&row, results), factor) in self
                    .rows
                    .iter()
                    .zip(self.results.chunks(centre.len()))
                    .zip(factors)
                {
                    write_row!(out.row(row), |unit| Floats::load_array_ref(
                        simd,
                        &results[unit]
                    ) * factor
                        + Floats::load_array_ref(simd, &centre[unit]));
                }
            },
        );
    }

    /// Sets the first `units` of each row's scores.
    #[inline(always)]
    fn score<T: Dot<KR>, const KR: usize>(
        &mut self,
        target: T,
        block: &Block,
        units: usize,
        slopes: &Lanes,
    ) {
        let (simd, tokens) = (target.simd(), block.tokens);
        let product = Product {
            a: (self.queries, 1, 2 * LANES),
            b: (block.keys, 4),
            quads: self.task.call.q.depth().div_ceil(4),
        };
        let product = Product {
            quads: if self.memory.is_centred {
                product.quads
            } else {
                self.queries.len()
            },
            ..product
        };
        product.check(self.rows.len(), units);
        in_tiles!(T, units, |unit, WIDTH| {
            let mut start = [Ints::splat(simd, 0); WIDTH];
            // A target that reads bytes as signed has taken the 128 off already.
            if const { T::OFFSET == 0 } {
                unroll!(v < WIDTH => start[v] = Ints::load_array_ref(simd, &tokens.corrections[(unit + v) % 4]));
            }
            for row in (0..self.rows.len()).step_by(MR) {
                // SAFETY: the product has been checked.
                let sums = unsafe { product.tile(target, row, unit, start) };
                unroll!(v < WIDTH => {
                    let (scale, exponent) = (floats(simd, &tokens.scales[(unit + v) % 4]), floats(simd, &tokens.exponents[(unit + v) % 4]));
                    unroll!(r < MR => {
                        let score = target.ints(sums[r][v]).to_float::<Floats<_>>() * scale * slopes[(row + r) % ROWS] + exponent;
                        score.store_array(&mut self.fixed.scores[(row + r) % ROWS][(unit + v) % 4]);
                    });
                });
            }
        });
    }

    /// Turns the `U` units of scores of the keys from `first` on to bytes, and adds them to the totals. It raises each
    /// row's `peak`, and gives the factors of what came before this block, and of this one.
    #[inline(always)]
    fn soften<T: Dot<KR>, const KR: usize, const U: usize>(
        &mut self,
        target: T,
        block: &Block,
        first: usize,
        peak: &mut Floats<T::S>,
    ) -> [Lanes; 2] {
        let (simd, count, before) = (target.simd(), self.rows.len().min(ROWS), *peak);
        if self.task.sequence.bias.is_some() {
            self.add_bias(simd, first, U);
        }
        let Fixed {
            scores,
            weights,
            tops,
            totals,
            ..
        } = self.fixed;
        // Later rows see more, so once one sees all these keys the rest do.
        for (row, scores) in self.rows.iter().zip(&mut *scores) {
            let (seen, hidden) = (
                self.task.visible(row[0]).saturating_sub(first),
                Floats::splat(simd, f32::NEG_INFINITY),
            );
            if seen >= U * LANES {
                break;
            }
            across!(i < U => lane_numbers(simd).simd_lt(seen as i32 - (i * LANES) as i32).select(Floats::load_array_ref(simd, &scores[i]), hidden).store_array(&mut scores[i]));
        }
        for row in 0..count {
            let mut top = Floats::load_array_ref(simd, &scores[row][0]);
            across!(i < U - 1 => top = top.max(Floats::load_array_ref(simd, &scores[row][i + 1])));
            top.store_array(&mut tops[row]);
        }
        // It is infinite if the row sees something that is not finite.
        let top = reduce_each!(load_all(simd, tops), |a, b| a.max(b)).max(f32::MIN);
        *peak = top.max(before);
        let (factors @ [old, own], tops) = (
            [
                power(simd, before - *peak).to_array(),
                power(simd, top - *peak).to_array(),
            ],
            top.to_array(),
        );
        for row in 0..count {
            let (mut bytes, mut y) = ([Ints::splat(simd, 0); 4], [Floats::splat(simd, 0.0); U]);
            across!(i < U => y[i] = weight(Floats::load_array_ref(simd, &scores[row][i]) - tops[row]));
            across!(i < U => bytes[i] = round_to_i32(simd, y[i]), y[i] *= floats(simd, &block.tokens.factors[i]));
            let mut total = y[0];
            across!(i < U - 1 => total += y[i + 1]);
            store_quads::<T, KR>(
                Native::saturate(simd, bytes, 0, false).bitcast(),
                &mut weights[row],
            );
            (Floats::load_array_ref(simd, &totals[row]) * old[row] + total * own[row])
                .store_array(&mut totals[row]);
        }
        factors
    }

    #[inline(always)]
    fn add_bias<S: Simd>(&mut self, simd: S, first: usize, units: usize) {
        let (Fixed { scores, bias, .. }, hidden) =
            (&mut *self.fixed, Floats::splat(simd, f32::NEG_INFINITY));
        for (&row, scores) in self.rows.iter().zip(scores) {
            let seen = self.task.visible(row[0]).saturating_sub(first).min(KEYS);
            self.task
                .read_bias(row, first, &mut bias.as_flattened_mut()[..seen]);
            for (score, bias) in scores.iter_mut().zip(&bias[..units]) {
                let bias = Floats::load_array_ref(simd, bias);
                // A finite bias hides nothing, however low it is.
                let sum =
                    Floats::load_array_ref(simd, score) + (bias * (LOG2_E * OCTAVE)).max(-1e37);
                bias.simd_eq(hidden)
                    .select(hidden, bias.simd_lt(1e30).select(sum, -hidden))
                    .store_array(score);
            }
        }
    }

    /// Adds the products of the first `quads` of weights with their values to the results.
    #[inline(always)]
    fn accumulate<T: Dot<KR>, const KR: usize>(
        &mut self,
        target: T,
        block: &Block,
        quads: usize,
        [old, own]: &[Lanes; 2],
    ) {
        let (simd, units) = (target.simd(), self.memory.units[1]);
        let product = Product {
            a: (&self.fixed.weights, 2 * LANES, 1),
            b: (block.values, units),
            quads,
        };
        product.check(self.rows.len(), units);
        in_tiles!(T, units, |unit, WIDTH| {
            let mut start = [Ints::splat(simd, 0); WIDTH];
            unroll!(v < WIDTH => start[v] = product.shortfall(target, unit + v));
            for row in (0..self.rows.len()).step_by(MR) {
                // SAFETY: the product has been checked.
                let sums = unsafe { product.tile(target, row, unit, start) };
                unroll!(r < MR => {
                    let (results, row) = (&mut self.results[(row + r) * units + unit..][..WIDTH], (row + r) % ROWS);
                    unroll!(v < WIDTH => {
                        let term = target.ints(sums[r][v]).to_float::<Floats<_>>() * own[row];
                        (Floats::load_array_ref(simd, &results[v]) * old[row] + term).store_array(&mut results[v]);
                    });
                });
            }
        });
    }
}

#[inline(always)]
fn floats<S: Simd>(simd: S, bits: &Words) -> Floats<S> {
    Ints::load_array_ref(simd, bits).bitcast()
}

#[inline(always)]
fn load_all<S: Simd>(simd: S, units: &[Lanes; ROWS]) -> [Floats<S>; ROWS] {
    let mut all = [Floats::splat(simd, 0.0); ROWS];
    for i in 0..ROWS {
        all[i] = Floats::load_array_ref(simd, &units[i]);
    }
    all
}
