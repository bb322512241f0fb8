//! Spreading a row's outliers over its neighbours, before it is quantized.
//!
//! A few channels far larger than the rest set a row's scale, and leave the rest few codes. An
//! orthogonal transform of both the row and the weights keeps their product, and evens them out.
//! `docs/file-format.md` specifies it.

use std::sync::Arc;

use fearless_simd::prelude::*;
use fearless_simd::u64x8;

use crate::buffer::{Buffer, collected, copied};
use crate::context::Context;
use crate::error::Result;
use crate::simd::{BLOCK, Floats, Ints, LANES, Level, dispatch, each, four, load, partial, store};

/// No input is smoothed as if its range were more than this many times the median. Factors with no
/// limit put the outliers into the weights instead.
const MAX_EXCESS: f32 = 64.0;

/// A gain for each input, then a Hadamard transform of each [`BLOCK`] of them. What is left over
/// splits into blocks of descending powers of two.
#[derive(Clone)]
pub(crate) struct Rotation {
    depth: usize,
    /// What smoothing multiplies each input by.
    factors: Option<Arc<Vec<f32>>>,
    /// Each input's factor times [`unit_gain`], padded with zeros to whole blocks.
    gains: Arc<Buffer<f32>>,
}

impl Rotation {
    /// For rows of `depth` inputs, with as many `factors`, which are positive and normal.
    pub(crate) fn new(op: &'static str, depth: usize, factors: Option<&[f32]>) -> Result<Self> {
        Ok(Self {
            depth,
            factors: factors
                .map(|factors| copied(op, factors).map(Arc::new))
                .transpose()?,
            gains: Arc::new(gains(op, depth, |i, unit| {
                factors.map_or(unit, |factors| unit * factors[i])
            })?),
        })
    }

    /// The factors that move half of each input's excess over the median range into the weights.
    pub(crate) fn smoothing(op: &'static str, ranges: &[f32]) -> Result<Vec<f32>> {
        let live = ranges.iter().filter(|&&range| range > 0.0);
        let median = median(op, live.copied().map(f64::from))? as f32;
        let factor = |range: &f32| 1.0 / (range / median).clamp(1.0, MAX_EXCESS).sqrt();
        collected(op, ranges.iter().map(factor))
    }

    /// Changes `factors` to move half of each input's difference from the median out of its weights, whose squares sum
    /// to its entry of `energies`.
    pub(crate) fn even_out(op: &'static str, factors: &mut [f32], energies: &[f64]) -> Result<()> {
        let is_live = |energy: &f64| energy.is_normal();
        let median = median(op, energies.iter().copied().filter(is_live))?;
        for (factor, energy) in factors.iter_mut().zip(energies) {
            if is_live(energy) {
                *factor *= (energy / median).sqrt().sqrt().clamp(0.25, 4.0) as f32;
            }
        }
        Ok(())
    }

    pub(crate) fn factors(&self) -> Option<&[f32]> {
        self.factors.as_deref().map(Vec::as_slice)
    }

    /// The floats that [`apply`](Self::apply) writes.
    pub(crate) fn padded_depth(&self) -> usize {
        self.gains.len()
    }

    /// The memory that this takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.gains[..]) + self.factors().map_or(0, size_of_val)
    }

    /// Transforms a row of inputs. Zeros follow it in `out`.
    pub(crate) fn apply(&self, level: Level, row: &[f32], out: &mut [f32]) {
        transform(level, row, &self.gains, out);
    }

    /// Transforms rows of weights, so that their products with transformed inputs stay the same.
    pub(crate) fn adapt(&self, cx: &Context, op: &'static str, weights: &mut [f32]) -> Result<()> {
        let gains = gains(op, self.depth, |i, unit| {
            self.factors().map_or(unit, |factors| unit / factors[i])
        })?;
        self.transform_in_place(cx, op, weights, &gains)
    }

    /// Undoes [`adapt`](Self::adapt), to within rounding.
    pub(crate) fn restore(&self, cx: &Context, op: &'static str, rows: &mut [f32]) -> Result<()> {
        self.transform_in_place(cx, op, rows, &gains(op, self.depth, |_, _| 1.0)?)?;
        for row in rows.chunks_mut(self.depth) {
            std::iter::zip(row, &self.gains[..]).for_each(|(weight, gain)| *weight *= gain);
        }
        Ok(())
    }

    fn transform_in_place(
        &self,
        cx: &Context,
        op: &'static str,
        rows: &mut [f32],
        gains: &[f32],
    ) -> Result<()> {
        let mut out = Buffer::try_new(op, &[gains.len()])?;
        for row in rows.chunks_mut(self.depth) {
            transform(cx.level(), row, gains, &mut out);
            row.copy_from_slice(&out[..self.depth]);
        }
        Ok(())
    }
}

/// The upper median, or 1 if there are no values.
fn median(op: &'static str, values: impl Iterator<Item = f64>) -> Result<f64> {
    let mut values = collected(op, values)?;
    values.sort_unstable_by(f64::total_cmp);
    Ok(values.get(values.len() / 2).copied().unwrap_or(1.0))
}

impl PartialEq for Rotation {
    fn eq(&self, other: &Self) -> bool {
        (self.depth, &self.factors) == (other.depth, &other.factors)
    }
}

/// `gain(i, unit_gain(i))` for each input, then zeros.
fn gains(op: &'static str, depth: usize, gain: impl Fn(usize, f32) -> f32) -> Result<Buffer<f32>> {
    let mut gains = Buffer::try_new(op, &[depth.div_ceil(BLOCK), BLOCK])?;
    for (i, slot) in gains[..depth].iter_mut().enumerate() {
        *slot = gain(i, unit_gain(i, depth));
    }
    Ok(gains)
}

/// What makes the transform of input `i`'s block orthogonal, with a sign.
///
/// A plain Hadamard transform gathers a block's mean into its first output, which makes an outlier
/// of the all-positive rows that follow a ReLU. The Rudin-Shapiro signs spread the mean evenly.
fn unit_gain(i: usize, depth: usize) -> f32 {
    // The highest bit in which they differ is that of the block that holds `i`.
    let len = (1 << (i ^ depth).ilog2()).min(BLOCK);
    let (place, gain) = (i % BLOCK, 1.0 / (len as f32).sqrt());
    match (place & (place >> 1)).count_ones() % 2 {
        0 => gain,
        _ => -gain,
    }
}

#[inline(never)]
fn transform(level: Level, row: &[f32], gains: &[f32], out: &mut [f32]) {
    dispatch!(level, simd => transform_row(simd, row, gains, out));
}

/// Runs `$body` with `$STRIDE` as each of the listed constants.
macro_rules! strides {
    ([$($stride:literal)+], $STRIDE:ident => $body:expr) => {$({
        const $STRIDE: usize = $stride;
        $body;
    })+};
}

#[inline(always)]
fn transform_row<S: Simd>(simd: S, row: &[f32], gains: &[f32], out: &mut [f32]) {
    let (blocks, tail) = row.as_chunks::<BLOCK>();
    let count = row.len().div_ceil(BLOCK);
    let gains = &gains.as_chunks::<BLOCK>().0[..count];
    let out = &mut out.as_chunks_mut::<BLOCK>().0[..count];
    for ((block, gains), out) in blocks.iter().zip(gains).zip(&mut *out) {
        let mut x: [Floats<S>; 4] =
            four!(|i| load::<S, Floats<S>>(simd, block, i) * load::<S, Floats<S>>(simd, gains, i));
        strides!([1 2 4 8 16 32], STRIDE => x = butterflies::<S, STRIDE>(simd, x));
        let _ = four!(|i| store(x[i], out, i));
    }
    if let (Some(gains), Some(out)) = (gains.get(blocks.len()), out.get_mut(blocks.len())) {
        let mut x = four!(|i| {
            let unit = partial::floats(simd, &tail[(i * LANES).min(tail.len())..]);
            unit * load::<S, Floats<S>>(simd, gains, i)
        });
        let lanes = Ints::load_array(
            simd,
            each!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15], |i| i as i32),
        );
        strides!([1 2 4 8 16], STRIDE => {
            // The blocks that are longer than the stride come first.
            let (end, mixed) = (tail.len() & !(2 * STRIDE - 1), butterflies::<S, STRIDE>(simd, x));
            x = four!(|i| {
                let inside = lanes.simd_lt(end as i32 - (i * LANES) as i32);
                inside.select(mixed[i], x[i])
            });
        });
        let _ = four!(|i| store(x[i], out, i));
    }
}

/// Replaces each pair `(a, b)` that lies `STRIDE` apart with `(a + b, a - b)`.
#[inline(always)]
fn butterflies<S: Simd, const STRIDE: usize>(simd: S, x: [Floats<S>; 4]) -> [Floats<S>; 4] {
    let [a, b, c, d] = x;
    if const { STRIDE == 32 } {
        [a + c, b + d, a - c, b - d]
    } else if const { STRIDE == 16 } {
        [a + b, a - b, c + d, c - d]
    } else {
        let signs = each!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15], |lane| {
            if lane & STRIDE == 0 { 1.0 } else { -1.0 }
        });
        // A product with one is exact, so it does not matter whether the CPU fuses it.
        four!(|i| x[i].mul_add(Floats::load_array(simd, signs), partners::<S, STRIDE>(x[i])))
    }
}

/// Lane `i ^ STRIDE` in lane `i`, for a stride of 1, 2, 4 or 8.
#[inline(always)]
fn partners<S: Simd, const STRIDE: usize>(x: Floats<S>) -> Floats<S> {
    if const { STRIDE == 1 } {
        let pairs: u64x8<S> = x.bitcast();
        ((pairs << 32) | (pairs >> 32)).bitcast()
    } else if const { STRIDE == 2 } {
        x.slide_within_blocks::<2>(x)
    } else if const { STRIDE == 4 } {
        let (low, high) = x.split();
        let ((a, b), (c, d)) = (low.split(), high.split());
        b.combine(a).combine(d.combine(c))
    } else {
        let (low, high) = x.split();
        high.combine(low)
    }
}
