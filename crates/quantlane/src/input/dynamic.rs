//! Dynamic quantization: codes that span the values' own range.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::{RawQParams, Rotation};
use crate::quantized::QParams;
use crate::simd::{
    BLOCK, Byte, Divisor, Floats, Ints, LANES, Level, dispatch, four, hot_loop, load, partial,
    round_to_i32,
};

/// The range of some floats, as bits.
///
/// Read as signed integers, the greatest bits are the greatest value's. Read as unsigned, they are
/// the least value's, if that is negative. Infinity and NaN lie beyond both, on every CPU.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    above: i32,
    below: u32,
}

impl Extent {
    /// That of zero, which every range includes.
    pub(super) const ZERO: Self = Self {
        above: 0,
        below: (-0.0f32).to_bits(),
    };

    #[inline(always)]
    pub(super) fn of<S: Simd>(simd: S, values: &[f32]) -> Self {
        let mut above = [Ints::splat(simd, Self::ZERO.above); 2];
        let mut below = [u32x16::splat(simd, Self::ZERO.below); 2];
        macro_rules! include {
            ($i:expr, $x:expr) => {
                let x: Floats<S> = $x;
                above[$i] = above[$i].max(x.bitcast::<Ints<S>>());
                below[$i] = below[$i].max(x.bitcast::<u32x16<S>>());
            };
        }
        let (pairs, tail) = values.as_chunks::<{ 2 * LANES }>();
        for pair in pairs {
            include!(0, load(simd, pair, 0));
            include!(1, load(simd, pair, 1));
        }
        for unit in tail.chunks(LANES) {
            include!(0, partial::floats(simd, unit));
        }
        Self {
            above: above[0].max(above[1]).reduce_max(),
            below: below[0].max(below[1]).reduce_max(),
        }
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self {
            above: self.above.max(other.above),
            below: self.below.max(other.below),
        }
    }

    /// The parameters that span it, unless a value was not finite.
    #[inline]
    pub(super) fn params(self) -> Option<QParams> {
        let (min, max) = (self.below, self.above.cast_unsigned());
        QParams::spanning(f32::from_bits(min), f32::from_bits(max))
    }
}

/// How many rows of `depth` floats are quantized together.
///
/// A row's parameters take a long chain of scalar steps. Those of a few rows overlap, and the rows are
/// still in the L1 cache for their second pass.
pub(crate) fn rows_together(depth: usize) -> usize {
    (4096 / depth).clamp(1, 8)
}

/// Quantizes each of some rows over its own range. Row `i` is `depth` floats from
/// `first + i * step`, and goes to the `i`th `pitch` bytes of `codes`, which has a [`BLOCK`] to spare.
///
/// A rotation comes first, with room for [`rows_together`] of its padded rows.
pub(crate) fn quantize_rows(
    level: Level,
    (values, first, step): (&[f32], usize, isize),
    depth: usize,
    mut rotation: Option<(&Rotation, &mut [f32])>,
    (codes, pitch): (&mut [u8], usize),
    row_qparams: &mut [RawQParams],
) {
    let together = rows_together(depth);
    let row = |first: usize, step: isize, i: usize| first.wrapping_add_signed(i as isize * step);
    dispatch!(level, simd => {
        for (group, row_qparams) in row_qparams.chunks_mut(together).enumerate() {
            let codes = &mut codes[group * together * pitch..];
            let (mut values, mut first, mut step) = (values, row(first, step, group * together), step);
            if let Some((rotation, room)) = &mut rotation {
                let padded = rotation.padded_depth();
                for i in 0..row_qparams.len() {
                    let row = &values[row(first, step, i)..][..depth];
                    rotation.apply(level, row, &mut room[i * padded..]);
                }
                (values, first, step) = (room, 0, padded as isize);
            }
            let row = |i: usize| &values[row(first, step, i)..][..depth];
            for (i, qparams) in row_qparams.iter_mut().enumerate() {
                *qparams = Extent::of(simd, row(i)).params().map_or(RawQParams::NAN, RawQParams::from);
            }
            for (i, &qparams) in row_qparams.iter().enumerate() {
                quantize(simd, row(i), qparams, &mut codes[i * pitch..]);
            }
        }
    });
}

/// Writes whole blocks of codes, for `values` that `qparams` spans.
#[inline(always)]
fn quantize<S: Simd>(simd: S, values: &[f32], qparams: RawQParams, codes: &mut [u8]) {
    let (blocks, tail) = values.as_chunks::<BLOCK>();
    let codes = &mut codes.as_chunks_mut().0[..values.len().div_ceil(BLOCK)];
    macro_rules! each_block {
        ($name:literal, |$x:ident| $round:expr) => {{
            for (block, codes) in blocks.iter().zip(&mut *codes) {
                hot_loop!($name);
                let $x: [Floats<S>; 4] = four!(|i| load(simd, block, i));
                u8::saturate(simd, $round, qparams.zero).store_array(codes);
            }
            if let Some(codes) = codes.get_mut(blocks.len()) {
                let $x = four!(|i| partial::floats(simd, tail.get(i * LANES..).unwrap_or(tail)));
                u8::saturate(simd, $round, qparams.zero).store_array(codes);
            }
        }};
    }
    match Divisor::new(qparams.scale) {
        Some(divisor) => each_block!("dynamic quantization", |x| {
            let steps = divisor.divide(x);
            four!(|i| round_to_i32(simd, steps[i]))
        }),
        None => each_block!("extreme quantization", |x| four!(|i| u8::round(
            simd,
            x[i] / qparams.scale
        ))),
    }
}
