//! The product of bytes that makes both the scores and the results.

use fearless_simd::prelude::*;

use super::rows::Words;
use crate::simd::target::Dot;
use crate::simd::{Ints, LANES, hot_loop, unroll};

/// The rows of a tile.
pub(super) const MR: usize = 4;

/// Stores a unit of quads of u8 as the target's products take them: as they are, or as their even bytes and their odd
/// ones, each widened.
#[inline(always)]
pub(super) fn store_quads<T: Dot<KR>, const KR: usize>(quads: Ints<T::S>, to: &mut [Words; 2]) {
    if const { KR == 4 } {
        (quads ^ i32::from_ne_bytes([T::OFFSET; 4])).store_array(&mut to[0]);
    } else {
        (quads & 0x00ff_00ff).store_array(&mut to[0]);
        (quads >> 8 & 0x00ff_00ff).store_array(&mut to[1]);
    }
}

/// `a`'s rows of u8, less the target's offset, times `b`'s columns of i8.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    /// From [`store_quads`], with the words from each row to the next, and from each quad to the next.
    pub(super) a: (&'a [[Words; 2]], usize, usize),
    /// With the units from each quad to the next.
    pub(super) b: (&'a [Words], usize),
    pub(super) quads: usize,
}

impl Product<'_> {
    /// Panics unless the operands have so many rows and units.
    #[inline(always)]
    pub(super) fn check(&self, rows: usize, units: usize) {
        let ((a, row_step, quad_step), (b, step)) = (self.a, self.b);
        assert!(
            (rows.next_multiple_of(MR) - 1) * row_step + (self.quads - 1) * quad_step + LANES
                < a.len() * 2 * LANES
        );
        assert!((self.quads - 1) * step + units <= b.len());
    }

    /// The sums of `MR` rows and `V` units, each from its unit's `start`.
    ///
    /// # Safety
    /// [`check`](Self::check) must have passed for those rows and units.
    #[inline(always)]
    pub(super) unsafe fn tile<T: Dot<KR>, const KR: usize, const V: usize>(
        &self,
        target: T,
        row: usize,
        unit: usize,
        start: [Ints<T::S>; V],
    ) -> [[T::Unit; V]; MR] {
        let ((a, row_step, quad_step), (b, step)) = (self.a, self.b);
        let mut sums = [[target.splat(0); V]; MR];
        unroll!(r < MR => unroll!(v < V => sums[r][v] = target.unit(start[v])));
        for quad in 0..self.quads {
            hot_loop!("integer attention");
            // SAFETY: the caller's contract, and any 64 bytes are a unit.
            unsafe {
                let a = a
                    .as_ptr()
                    .cast::<i32>()
                    .add(row * row_step + quad * quad_step);
                let b = b
                    .as_ptr()
                    .add(quad * step + unit)
                    .cast::<[T::Unit; V]>()
                    .read_unaligned();
                let mut halves = [b; 2];
                if const { KR == 2 } {
                    unroll!(v < V => [halves[0][v], halves[1][v]] = target.split(b[v]));
                }
                unroll!(half < 4 / KR => unroll!(r < MR => {
                    let codes = target.splat(*a.add(r * row_step + half * LANES));
                    unroll!(v < V => sums[r][v] = target.add(sums[r][v], codes, halves[half][v]));
                }));
            }
        }
        sums
    }

    /// What the target's offset takes from each sum of that `unit`.
    #[inline(always)]
    pub(super) fn shortfall<T: Dot<KR>, const KR: usize>(
        &self,
        target: T,
        unit: usize,
    ) -> Ints<T::S> {
        let mut sums = target.splat(0);
        for quad in (0..self.quads).filter(|_| T::OFFSET != 0) {
            sums = target.add(
                sums,
                target.splat(0x0101_0101),
                target.unit(Ints::load_array_ref(
                    target.simd(),
                    &self.b.0[quad * self.b.1 + unit],
                )),
            );
        }
        target.ints(sums) * i32::from(T::OFFSET)
    }
}

/// Covers `0..$units` with tiles of `$width` units, as wide as the registers of the target `$t` allow.
macro_rules! in_tiles {
    ($t:ty, $units:expr, |$unit:ident, $width:ident| $body:block) => {{
        let mut $unit = 0;
        $crate::attention::integer::product::in_tiles!(@ [4 2 1] $t, $units, $unit, $width, $body);
    }};
    (@ [$($each:literal)+] $t:ty, $units:expr, $unit:ident, $width:ident, $body:block) => {$(
        if const { $each == 1 || <$t>::REGISTER_UNITS >= 32 } {
            const $width: usize = $each;
            while $units - $unit >= $width {
                $body
                $unit += $width;
            }
        }
    )+};
}
pub(super) use in_tiles;
