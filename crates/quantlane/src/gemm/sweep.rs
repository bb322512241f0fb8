//! Runs a microkernel down a block of rows, with the epilogue on its registers.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::epilogue::Outlet;
use super::epilogue::route::{GENERAL, Route, by_route};
use crate::simd::target::Target;
use crate::simd::{Ints, LANES, across, prefetch, unroll};

/// The sums of `R` rows by `V` units of columns.
pub(crate) type Sums<M, const R: usize, const V: usize> =
    [[Ints<<<M as Microkernel>::Target as Target>::S>; V]; R];

/// The innermost loop of a product: a few rows by one panel, over the whole depth, in registers.
pub(crate) trait Microkernel: Copy + Send + Sync + 'static {
    type Target: Target;
    /// What it needs to know of a panel, beside its bytes.
    type Notes: Default + Send + Sync;
    /// The most rows at once: 1, 2, 4 or 6.
    const ROWS: usize;
    /// The most units of columns at once: 1, 2 or 4.
    const UNITS: usize;
    /// What it subtracts from every code, for instructions that need them signed.
    const OFFSET: u8 = 0;

    fn target(self) -> Self::Target;

    /// Adds each row times the panel to `sums`. Must be `#[inline(always)]`.
    ///
    /// # Safety
    /// The panel must be `V` units wide and in this microkernel's format, and each row must be
    /// readable for as far as the panel's depth takes it.
    unsafe fn multiply<const R: usize, const V: usize>(
        self,
        rows: [*const u8; R],
        panel: Panel<Self::Notes>,
        ahead: Ahead,
        sums: Sums<Self, R, V>,
    ) -> Sums<Self, R, V>;
}

/// The packed weights of some columns.
pub(crate) struct Panel<'a, Notes> {
    pub(crate) bytes: &'a [u8],
    /// The padded length of a row, in bytes.
    pub(crate) depth: usize,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub(crate) notes: &'a Notes,
}

/// One pass's part of the next panel, to prefetch while this one is multiplied. Spread over all the
/// passes, weights come from memory at no cost.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    start: *const u8,
    /// The bytes to move on for each four bytes of the rows.
    pace: usize,
}

impl Ahead {
    /// A tile of `R` rows calls this at least once for each line that the pace covers. One row
    /// reads as fast as memory gives, and so has no time to spare.
    #[inline(always)]
    pub(crate) fn prefetch<const R: usize>(self, quad: usize) {
        if R > 1 {
            prefetch::later(self.start.wrapping_add(quad * self.pace));
        }
    }
}

/// The widths of the panels that cover `columns`, as ranges. A ragged edge gets narrower panels, so
/// that no whole unit is wasted.
pub(crate) fn panels(
    columns: usize,
    most_units: usize,
) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let units = (columns - done).div_ceil(LANES).min(most_units);
        let start = done;
        done = columns.min(done + (LANES << units.checked_ilog2()?));
        Some(start..done)
    })
}

/// Multiplies `rows` by `panel`, into the outlet's rows and columns.
///
/// # Safety
/// As [`Microkernel::multiply`], for a panel as wide as the outlet's columns, and as
/// [`Outlet::finish`] for all these rows.
pub(crate) unsafe fn sweep<M: Microkernel>(
    kernel: M,
    rows: &[*const u8],
    panel: Panel<M::Notes>,
    outlet: &Outlet,
) {
    // SAFETY: the caller's contract.
    unsafe {
        match outlet.units() {
            4 if const { M::UNITS >= 4 } => sweep_units::<M, 4>(kernel, rows, &panel, outlet),
            2 if const { M::UNITS >= 2 } => sweep_units::<M, 2>(kernel, rows, &panel, outlet),
            1 => sweep_units::<M, 1>(kernel, rows, &panel, outlet),
            units => unreachable!("no panel has {units} units"),
        }
    }
}

/// Covers the rows with the tallest tiles first. The short ones are also the path for products of
/// one or a few rows, which do no work for rows that are not there.
///
/// # Safety
/// As [`sweep`].
unsafe fn sweep_units<M: Microkernel, const V: usize>(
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
    /// As [`sweep`].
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
    /// As [`sweep`].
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

/// Sums in the registers of a target's dot products.
#[inline(always)]
pub(crate) fn to_units<T: Target, const R: usize, const V: usize>(
    target: T,
    sums: [[Ints<T::S>; V]; R],
) -> [[T::Unit; V]; R] {
    let mut units = [[target.splat(0); V]; R];
    unroll!(r < R => across!(v < V => units[r][v] = target.unit(sums[r][v])));
    units
}

/// The inverse of [`to_units`].
#[inline(always)]
pub(crate) fn from_units<T: Target, const R: usize, const V: usize>(
    target: T,
    units: [[T::Unit; V]; R],
) -> [[Ints<T::S>; V]; R] {
    let mut sums = [[target.ints(units[0][0]); V]; R];
    unroll!(r < R => across!(v < V => sums[r][v] = target.ints(units[r][v])));
    sums
}
