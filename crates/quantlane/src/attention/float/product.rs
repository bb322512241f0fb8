//! The f32 product that makes both the scores and the results.

use fearless_simd::prelude::*;

use crate::arch::{Arch, Native};
use crate::attention::heads::Lanes;
use crate::simd::{Floats, LANES, Level, across, dispatch, unroll};

/// `out[r][u] = sum of a[r][i] * b[i][u]`, with the terms in the order of `i`. So no tile's shape,
/// and no other row, changes a bit of it.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    /// With the step between its rows.
    pub(super) a: (&'a [f32], usize),
    /// With its steps along `i` and along `u`.
    pub(super) b: (&'a [Lanes], usize, usize),
    pub(super) rows: usize,
    pub(super) terms: usize,
    pub(super) units: usize,
    /// Whether the sums go on from what `out` holds.
    pub(super) resume: bool,
}

impl Product<'_> {
    /// The rows of `out` are `step` apart. Panics unless all three operands are large enough.
    #[inline(never)]
    pub(super) fn run(&self, level: Level, out: &mut [Lanes], step: usize) {
        if self.rows == 0 || self.terms == 0 || self.units == 0 {
            return;
        }
        assert!((self.rows - 1) * self.a.1 + self.terms <= self.a.0.len());
        assert!((self.terms - 1) * self.b.1 + (self.units - 1) * self.b.2 < self.b.0.len());
        // SAFETY: by the assertions.
        dispatch!(level, simd => unsafe { self.tiles(simd, out, step) });
    }

    /// A tile's sums take up to three quarters of the registers. Few rows get wider tiles, since a
    /// sum is one long chain.
    ///
    /// # Safety
    /// `a` and `b` must have every row, term and unit.
    #[inline(always)]
    unsafe fn tiles<S: Simd>(&self, simd: S, out: &mut [Lanes], step: usize) {
        let mut first = 0;
        macro_rules! rows {
            ($($height:literal by $($width:literal)+;)+) => {{$(
                let (end, mut unit) = (first + (self.rows - first) / $height * $height, 0);
                $(
                    while first < end && self.units - unit >= $width {
                        for row in (first..end).step_by($height) {
                            // SAFETY: the tile is within the rows and the units.
                            unsafe { self.tile::<S, $height, $width>(simd, row, unit, out, step) };
                        }
                        unit += $width;
                    }
                )+
                first = end;
            )+}};
        }
        if const { S::f32s::LEN == LANES } {
            rows!(6 by 4 2 1; 3 by 4 1; 1 by 4 1;);
        } else if const { S::f32s::LEN == LANES / 2 || Native::REGISTERS >= 32 } {
            rows!(6 by 1; 3 by 2 1; 1 by 4 1;);
        } else {
            rows!(1 by 1;);
        }
        debug_assert_eq!(first, self.rows);
    }

    /// # Safety
    /// `a` and `b` must have these rows and units, and every term.
    #[inline(always)]
    unsafe fn tile<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        row: usize,
        unit: usize,
        out: &mut [Lanes],
        step: usize,
    ) {
        let ((a, row_step), (b, term_step, unit_step)) = (self.a, self.b);
        let (a, b) = (&a[row * row_step..], &b[unit * unit_step..]);
        let (out, mut sums) = (
            &mut out[row * step + unit..],
            [[Floats::splat(simd, 0.0); V]; R],
        );
        if self.resume {
            unroll!(r < R => across!(v < V => sums[r][v] = Floats::load_array_ref(simd, &out[r * step + v])));
        }
        for i in 0..self.terms {
            let mut units = sums[0];
            // SAFETY: the caller's contract.
            unsafe {
                across!(v < V => units[v] = Floats::load_array_ref(simd, b.get_unchecked(i * term_step + v * unit_step)));
                unroll!(r < R => {
                    let a = Floats::splat(simd, *a.get_unchecked(r * row_step + i));
                    across!(v < V => sums[r][v] = units[v].mul_add_precise(a, sums[r][v]));
                });
            }
        }
        unroll!(r < R => across!(v < V => sums[r][v].store_array(&mut out[r * step + v])));
    }
}
