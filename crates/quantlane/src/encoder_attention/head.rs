//! One head of one sequence.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::arch::{Arch, Native};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::simd::fixed_order::{self, ROUND, STRANDS};
use crate::simd::math::exp;
use crate::simd::{Floats, LANES, across, each, four, interleave, unroll};
use crate::strided::Grid;

/// One value of each of a unit of queries.
type Lanes = [f32; LANES];

/// The most units of queries that run together.
const MAX_UNITS: usize = 4;

/// The keys whose weights are made and used together, while they are in the L1 cache.
const KEYS: usize = 2 * ROUND;

/// A task: some of a sequence's queries, and all of its keys.
pub(super) struct Place {
    pub(super) keys: Range<usize>,
    pub(super) queries: Range<usize>,
    /// The row and the column of its first result.
    pub(super) corner: (usize, usize),
}

/// One thread's working memory, linear in the length.
pub(super) struct Head {
    depth: usize,
    /// The depth, padded to whole units.
    pitch: usize,
    scale: f32,
    /// The keys and the values, each as `[token][pitch]`, unless they lie so already.
    copies: [Buffer<f32>; 2],
    /// `[pitch][query]`: the queries, and then their results.
    block: Buffer<f32>,
    /// `[key][query]`.
    scores: Buffer<f32>,
}

impl Head {
    /// One for sequences of up to so many queries and keys.
    pub(super) fn new(
        op: &'static str,
        [queries, tokens]: [usize; 2],
        depth: usize,
        scale: f32,
    ) -> Result<Self> {
        let pitch = depth.next_multiple_of(LANES);
        let queries = queries.div_ceil(LANES).min(MAX_UNITS) * LANES;
        Ok(Self {
            depth,
            pitch,
            scale,
            copies: [
                Buffer::try_new(op, &[tokens, pitch])?,
                Buffer::try_new(op, &[tokens, pitch])?,
            ],
            block: Buffer::try_new(op, &[pitch, queries])?,
            scores: Buffer::try_new(op, &[tokens.next_multiple_of(ROUND), queries])?,
        })
    }

    /// # Safety
    /// All four grids must be f32 and have the place, and no other thread may write it.
    #[inline(always)]
    pub(super) unsafe fn attend<S: Simd>(
        &mut self,
        simd: S,
        [q, k, v]: &[Grid; 3],
        place: &Place,
        out: &Grid,
    ) {
        let (mut copies, mut rows): (_, [&[f32]; 2]) = (std::mem::take(&mut self.copies), [&[]; 2]);
        for ((from, to), rows) in [k, v].into_iter().zip(&mut copies).zip(&mut rows) {
            if self.depth == self.pitch
                && from.row_step() == Some(size_of::<f32>() as isize * self.pitch as isize)
            {
                // SAFETY: these rows are one run of the caller's floats.
                *rows = unsafe {
                    std::slice::from_raw_parts(
                        from.at(place.keys.start, 0).cast(),
                        place.keys.len() * self.pitch,
                    )
                };
                continue;
            }
            for (token, row) in place.keys.clone().zip(to.chunks_exact_mut(self.pitch)) {
                let start = from.at(token, 0);
                for (unit, to) in row.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                    let (at, count) = (
                        from.along(start, unit * LANES),
                        LANES.min(self.depth - unit * LANES),
                    );
                    // SAFETY: the caller's contract.
                    unsafe { from.get::<S, f32>(simd, at, count) }
                        .bitcast::<Floats<S>>()
                        .store_array(to);
                }
            }
            *rows = to;
        }
        let mut queries = place.queries.clone();
        let mut upcoming = [k, v, q].map(|x| (x, (place.keys.start, 0))).into_iter();
        while !queries.is_empty() {
            // A head is a few lines of each row, which no hardware prefetcher would follow.
            let (len, (next, (row, column))) = (
                place.keys.len(),
                upcoming.next().unwrap_or((out, place.corner)),
            );
            let ahead = (
                next.at(row, column + self.depth).cast_const(),
                next.row_step().unwrap_or(0),
            );
            macro_rules! block {
                ($rows:literal by $units:literal, $chains:literal) => {{
                    let block = queries.start..queries.end.min(queries.start + $units * LANES);
                    queries.start = block.end;
                    // SAFETY: the caller's contract.
                    unsafe {
                        self.load::<S, $units>(simd, q, block.clone());
                        self.weigh::<S, $rows, $units, $chains>(simd, rows, len, ahead);
                        let first = place.corner.0 + block.start - place.queries.start;
                        self.store::<S, $units>(
                            simd,
                            out,
                            first..first + block.len(),
                            place.corner.1,
                        );
                    }
                }};
            }
            // A tile's sums take up to three quarters of the registers.
            if const { S::f32s::LEN == LANES } {
                match queries.len().div_ceil(LANES) {
                    MAX_UNITS.. => block!(6 by 4, 8),
                    2.. => block!(8 by 2, 8),
                    _ => block!(8 by 1, 8),
                }
            } else if const { S::f32s::LEN == LANES / 2 || Native::REGISTERS >= 32 } {
                block!(6 by 1, 2);
            } else {
                block!(1 by 1, 1);
            }
        }
        self.copies = copies;
    }

    /// Transposes `queries` into the block. Lanes past the last repeat it.
    ///
    /// # Safety
    /// The grid must be f32, and have those rows and the head's columns.
    #[inline(always)]
    unsafe fn load<S: Simd, const V: usize>(&mut self, simd: S, q: &Grid, queries: Range<usize>) {
        let block = rows_mut::<V>(&mut self.block);
        for (v, first) in queries.clone().step_by(LANES).enumerate() {
            for start in (0..self.depth).step_by(LANES) {
                let mut square = [Floats::splat(simd, 0.0); LANES];
                for (i, row) in square.iter_mut().enumerate() {
                    let at = q.at((first + i).min(queries.end - 1), start);
                    // SAFETY: the caller's contract.
                    *row = unsafe { q.get::<S, f32>(simd, at, LANES.min(self.depth - start)) }
                        .bitcast();
                }
                for (to, row) in block[start..][..LANES].iter_mut().zip(interleave(square)) {
                    row.store_array(&mut to[v]);
                }
            }
        }
    }

    /// The inverse of [`load`](Self::load).
    ///
    /// # Safety
    /// The same, and no other thread may write those elements.
    #[inline(always)]
    unsafe fn store<S: Simd, const V: usize>(
        &mut self,
        simd: S,
        out: &Grid,
        queries: Range<usize>,
        column: usize,
    ) {
        let block = rows_mut::<V>(&mut self.block);
        for (v, first) in queries.clone().step_by(LANES).enumerate() {
            for start in (0..self.depth).step_by(LANES) {
                let mut square = [Floats::splat(simd, 0.0); LANES];
                for (row, from) in square.iter_mut().zip(&block[start..][..LANES]) {
                    *row = Floats::load_array_ref(simd, &from[v]);
                }
                for (query, row) in (first..queries.end).zip(interleave(square)) {
                    let (at, count) =
                        (out.at(query, column + start), LANES.min(self.depth - start));
                    // SAFETY: the caller's contract.
                    unsafe { out.put::<S, f32>(row.bitcast(), at, count) };
                }
            }
        }
    }

    /// Replaces each query in the block with its result over `len` keys. Meanwhile it prefetches
    /// that many rows from `ahead`, which also has their step.
    #[inline(always)]
    fn weigh<S: Simd, const R: usize, const V: usize, const N: usize>(
        &mut self,
        simd: S,
        [keys, values]: [&[f32]; 2],
        len: usize,
        mut ahead: (*const u8, isize),
    ) {
        let (depth, pitch) = (self.depth, self.pitch);
        let (block, scores) = (
            &mut rows_mut::<V>(&mut self.block)[..depth],
            rows_mut::<V>(&mut self.scores),
        );
        let (scale, zero) = (self.scale, [Floats::splat(simd, 0.0); V]);

        // A NaN score makes its sum NaN, whatever `max` made of it.
        let mut max = [Floats::splat(simd, f32::NEG_INFINITY); V];
        in_tiles!(len, R, |first, ROWS| {
            let sums = multiply::<S, ROWS, V>(
                simd,
                (&keys[first * pitch..], pitch, 1),
                block,
                [zero; ROWS],
            );
            let scores = &mut scores[first..][..ROWS];
            unroll!(r < ROWS => unroll!(v < V => {
                let score = sums[r][v] * scale;
                max[v] = max[v].max(score);
                score.store_array(&mut scores[r][v]);
            }));
        });

        let mut totals = [[zero[0]; STRANDS]; V];
        for start in (0..len).step_by(KEYS) {
            let count = KEYS.min(len - start);
            let weights = &mut scores[start..][..count.next_multiple_of(ROUND)];
            // Units go `N` at a time, as each is one long chain. Those past the keys are set below.
            let units = &mut weights.as_flattened_mut()[..(count * V).next_multiple_of(N)];
            for units in units.as_chunks_mut::<N>().0 {
                let mut x = [max[0]; N];
                across!(i < N => x[i] = Floats::load_array_ref(simd, &units[i]) - max[i % V]);
                x = exp(simd, x);
                across!(i < N => x[i].store_array(&mut units[i]));
                for _ in 0..N / V {
                    across!(line < 2 => Native::prefetch_l2(ahead.0.wrapping_add(64 * line + 63)));
                    ahead.0 = ahead.0.wrapping_offset(ahead.1);
                }
            }
            weights[count..].fill([[0.0; LANES]; V]);
            for round in weights.as_chunks::<ROUND>().0 {
                for (v, totals) in totals.iter_mut().enumerate() {
                    *totals = each!([0 1 2 3 4 5 6 7], |strand| {
                        totals[strand] + fixed_order::quarters(four!(|i| Floats::load_array_ref(simd, &round[i * STRANDS + strand][v])))
                    });
                }
            }
            let (weights, values) = (&weights[..count], &values[start * pitch..]);
            in_tiles!(depth, R, |first, ROWS| {
                let (mut sums, results) = ([zero; ROWS], &mut block[first..][..ROWS]);
                if start > 0 {
                    unroll!(r < ROWS => across!(v < V => sums[r][v] = Floats::load_array_ref(simd, &results[r][v])));
                }
                sums = multiply(simd, (&values[first..], 1, pitch), weights, sums);
                unroll!(r < ROWS => across!(v < V => sums[r][v].store_array(&mut results[r][v])));
            });
        }

        let mut factors = zero;
        across!(v < V => factors[v] = Floats::splat(simd, 1.0) / fixed_order::strands(totals[v]));
        for result in block {
            across!(v < V => (Floats::load_array_ref(simd, &result[v]) * factors[v]).store_array(&mut result[v]));
        }
    }
}

#[inline(always)]
fn rows_mut<const V: usize>(values: &mut [f32]) -> &mut [[Lanes; V]] {
    values.as_chunks_mut().0.as_chunks_mut().0
}

/// Covers `0..$len` with tiles of `$rows`, from `$most` down.
macro_rules! in_tiles {
    ($len:expr, $most:ident, |$first:ident, $rows:ident| $body:block) => {{
        let mut $first = 0;
        in_tiles!(@ [8 6 4 2 1] $len, $most, $first, $rows, $body);
    }};
    (@ [$($height:literal)+] $len:expr, $most:ident, $first:ident, $rows:ident, $body:block) => {$(
        if const { $height == $most || $height < $most && $height != 6 } {
            const $rows: usize = $height;
            // Two fours keep the multipliers busier than a six and a two.
            while $len - $first >= $rows && ($rows, $len - $first) != (6, 8) {
                $body
                $first += $rows;
            }
        }
    )+};
}
use in_tiles;

/// Adds `a[r * row_step + i * step] * b[i]` to row `r` of `sums`, for each `i` in order.
#[inline(always)]
fn multiply<S: Simd, const R: usize, const V: usize>(
    simd: S,
    (a, row_step, step): (&[f32], usize, usize),
    b: &[[Lanes; V]],
    mut sums: [[Floats<S>; V]; R],
) -> [[Floats<S>; V]; R] {
    assert!((R - 1) * row_step + (b.len() - 1) * step < a.len());
    for (i, b) in b.iter().enumerate() {
        let mut units = sums[0];
        across!(v < V => units[v] = Floats::load_array_ref(simd, &b[v]));
        unroll!(r < R => {
            // SAFETY: by the assertion.
            let a = Floats::splat(simd, unsafe { *a.get_unchecked(r * row_step + i * step) });
            across!(v < V => sums[r][v] = units[v].mul_add_precise(a, sums[r][v]));
        });
    }
    sums
}
