//! Queries and keys to bytes, a row to a lane.

use fearless_simd::prelude::*;

use crate::attention::heads::{Lanes, Rows};
use crate::simd::{Floats, Ints, LANES, Level, dispatch, four, interleave, round_to_i32};

/// A unit of integers, in memory.
pub(super) type Words = [i32; LANES];

/// The bits of the least reach, 2^-50, so that no scale is zero.
pub(super) const LEAST: i32 = (127 - 50) << 23;

/// The bits of infinity. A NaN's magnitude has greater ones, so an integer maximum finds either on every CPU.
pub(super) const INFINITE: i32 = 0xff << 23;

/// In each byte, what turns an i8 into that plus 128, or back.
pub(super) const SIGNS: i32 = 0x8080_8080u32 as i32;

/// The bits of the magnitudes of `x`.
#[inline(always)]
pub(super) fn magnitude<S: Simd>(x: Floats<S>) -> Ints<S> {
    x.bitcast::<Ints<S>>() & i32::MAX
}

/// Each lane's four codes, from -127 to 127, as bytes that are 128 more.
#[inline(always)]
pub(super) fn quad<S: Simd>([a, b, c, d]: [Ints<S>; 4]) -> Ints<S> {
    (a + (b << 8)) + ((c << 16) + (d << 24)) + SIGNS
}

/// The length of the Hadamard transforms of a row of so many `units`.
pub(super) fn rotation(units: usize) -> usize {
    LANES << units.trailing_zeros().min(2)
}

/// [`LANES`] rows in i8.
pub(super) struct Codes {
    /// The bits of each one's greatest magnitude, whose code is 127.
    pub(super) reach: Words,
    /// The sum of each one's codes.
    pub(super) sums: Words,
}

/// What happens to a row before it is quantized.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    None,
    /// This is subtracted.
    Centre(&'a [f32]),
    /// Hadamard transforms, which are not normalized.
    Rotate,
}

/// Quantizes the `rows`. Each of `quads` gets a [`quad`] of columns. `columns` is four times as long.
#[inline(never)]
pub(super) fn quantize(
    level: Level,
    rows: &Rows<LANES>,
    change: Change,
    columns: &mut [Lanes],
    quads: &mut [Words],
) -> Codes {
    dispatch!(level, simd => {
        let units = columns.as_chunks_mut::<LANES>().0;
        let mut reach = [Ints::splat(simd, LEAST); 4];
        for (unit, to) in units.iter_mut().enumerate() {
            let mut square = interleave(rows.unit(simd, unit));
            match change {
                Change::None => {}
                Change::Centre(centre) => {
                    let centre = &centre[unit * LANES..][..LANES];
                    for i in 0..LANES {
                        square[i] -= centre[i];
                    }
                }
                Change::Rotate => {
                    let _ = four!(|stage| for pair in 0..LANES / 2 {
                        let (i, gap) = (pair + (pair >> stage << stage), 1 << stage);
                        (square[i], square[i + gap]) = (square[i] + square[i + gap], square[i] - square[i + gap]);
                    });
                }
            }
            for i in 0..LANES {
                square[i].store_array(&mut to[i]);
            }
        }
        if let Change::Rotate = change {
            let len = rotation(units.len());
            for gap in [LANES, 2 * LANES].into_iter().filter(|&gap| gap < len) {
                for pair in columns.chunks_mut(2 * gap) {
                    let (low, high) = pair.split_at_mut(gap);
                    for (low, high) in low.iter_mut().zip(high) {
                        let (a, b) = (Floats::load_array_ref(simd, low), Floats::load_array_ref(simd, high));
                        (a + b).store_array(low);
                        (a - b).store_array(high);
                    }
                }
            }
        }
        let columns = columns.as_chunks::<4>().0;
        for columns in columns {
            reach = four!(|i| reach[i].max(magnitude(Floats::load_array_ref(simd, &columns[i]))));
        }
        let reach = reach[0].max(reach[1]).max(reach[2].max(reach[3]));
        let (factor, mut sums) = (Floats::splat(simd, 127.0) / reach.bitcast::<Floats<_>>(), Ints::splat(simd, 0));
        for (to, columns) in quads.iter_mut().zip(columns) {
            let codes = four!(|i| round_to_i32(simd, Floats::load_array_ref(simd, &columns[i]) * factor));
            sums += (codes[0] + codes[1]) + (codes[2] + codes[3]);
            quad(codes).store_array(to);
        }
        Codes { reach: reach.to_array(), sums: sums.to_array() }
    })
}
