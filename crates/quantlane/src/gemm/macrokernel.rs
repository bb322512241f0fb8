//! Runs a microkernel down a block of rows, with the epilogue on its registers.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::epilogue::Outlet;
use super::epilogue::route::{GENERAL, Route, by_route};
use super::microkernel::{Ahead, Microkernel, Panel};
use crate::simd::target::Target;
use crate::simd::{Ints, LANES, unroll};

/// Multiplies `rows` by `panel`, into the outlet's rows and columns.
///
/// # Safety
/// As [`Microkernel::multiply`], for a panel as wide as the outlet's columns, and as
/// [`Outlet::finish`] for all these rows.
pub(crate) unsafe fn run<M: Microkernel>(
    kernel: M,
    rows: &[*const u8],
    panel: Panel<M::Notes>,
    outlet: &Outlet,
) {
    // SAFETY: the caller's contract.
    unsafe {
        match outlet.units() {
            4 if const { M::UNITS >= 4 } => run_units::<M, 4>(kernel, rows, &panel, outlet),
            2 if const { M::UNITS >= 2 } => run_units::<M, 2>(kernel, rows, &panel, outlet),
            1 => run_units::<M, 1>(kernel, rows, &panel, outlet),
            units => unreachable!("no panel has {units} units"),
        }
    }
}

/// Covers the rows with the tallest tiles first. The short ones are also the path for products of
/// one or a few rows, which do no work for rows that are not there.
///
/// # Safety
/// As [`run`].
unsafe fn run_units<M: Microkernel, const V: usize>(
    kernel: M,
    rows: &[*const u8],
    panel: &Panel<M::Notes>,
    outlet: &Outlet,
) {
    let passes = rows.len().div_ceil(M::ROWS);
    let mut ahead = Ahead {
        start: panel.bytes.as_ptr_range().end,
        pace: (4 * V * LANES).div_ceil(passes).min(V * LANES),
    };
    let mut done = 0;
    macro_rules! heights {
        ($($height:literal)+) => {$(
            if const { M::ROWS >= $height } {
                let mut count = (rows.len() - done) / $height;
                // Two fours keep the multipliers busier than a six and a two.
                if $height == 6 && (rows.len() - done) % 6 == 2 {
                    count = count.saturating_sub(1);
                }
                if count > 0 {
                    let part = &rows[done..][..count * $height];
                    let pass = Pass { kernel, rows: part, first: done, panel, outlet };
                    // SAFETY: the caller's contract.
                    unsafe { pass.run::<$height, V>(&mut ahead) };
                    done += part.len();
                }
            }
        )+};
    }
    heights!(6 4 2 1);
    debug_assert_eq!(done, rows.len());
}

/// The rows that tiles of one height cover, from `first` of the outlet's on.
struct Pass<'a, M: Microkernel> {
    kernel: M,
    rows: &'a [*const u8],
    first: usize,
    panel: &'a Panel<'a, M::Notes>,
    outlet: &'a Outlet<'a>,
}

impl<M: Microkernel> Pass<'_, M> {
    /// Whether the epilogue's registers can hold the sums. Cascade Lake's are half as wide as those
    /// of its products, and with only four units the epilogue itself would not fit beside them.
    const FITS: bool = M::Target::UNITS > 4
        && M::ROWS * M::UNITS * LANES < 32 * <<M::Target as Target>::S as Simd>::f32s::LEN;

    /// The tallest tile, which does nearly all the work, is compiled for each route. The others
    /// hand their sums over in memory.
    ///
    /// # Safety
    /// As [`run`].
    unsafe fn run<const R: usize, const V: usize>(&self, ahead: &mut Ahead) {
        // SAFETY: the caller's contract.
        unsafe {
            if const { R == M::ROWS && Self::FITS } {
                by_route!(self.outlet.route(), ROUTE => self.tiles::<R, V, ROUTE>(ahead), self.tiles::<R, V, GENERAL>(ahead));
            } else {
                self.tiles::<R, V, GENERAL>(ahead);
            }
        }
    }

    /// # Safety
    /// As [`run`].
    unsafe fn tiles<const R: usize, const V: usize, const ROUTE: Route>(&self, ahead: &mut Ahead) {
        let Self {
            kernel,
            rows,
            first,
            panel,
            outlet,
        } = *self;
        let target = kernel.target();
        *ahead = target.vectorize(
            #[inline(always)]
            || {
                let (simd, panel, mut ahead) = (target.simd(), Panel { ..*panel }, *ahead);
                let start = outlet.start(simd, M::OFFSET);
                // With nothing aligned on the stack, the compiler would put the epilogue's
                // constants across cache lines.
                std::hint::black_box(&mut MaybeUninit::<Ints<<M::Target as Target>::S>>::uninit());
                let stages = if const { ROUTE == GENERAL } {
                    None
                } else {
                    Some(outlet.stages::<_, V, ROUTE>(simd))
                };
                for (tile, rows) in rows.as_chunks::<R>().0.iter().enumerate() {
                    let row = first + tile * R;
                    if let Some(stages) = &stages {
                        unroll!(r < R => stages.prefetch(row + R + r));
                    }
                    // SAFETY: the caller's contract.
                    unsafe {
                        let sums = kernel.multiply::<R, V>(
                            *rows,
                            Panel { ..panel },
                            ahead,
                            start.rows(row),
                        );
                        if const { ROUTE == GENERAL } {
                            outlet.finish(
                                simd,
                                &std::array::from_fn::<_, R, _>(|r| row + r),
                                &sums,
                            );
                        } else if let Some(stages) = &stages {
                            stages.finish(row, sums);
                        }
                    }
                    ahead.start = ahead.start.wrapping_add(panel.depth / 4 * ahead.pace);
                }
                ahead
            },
        );
    }
}
