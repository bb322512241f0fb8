//! Where a block's sums go.

use fearless_simd::prelude::*;

use super::Epilogue;
use super::loaded::{Codings, Columns, Loaded};
use super::route::{GENERAL, Route, by_route};
use crate::input::Coding;
use crate::simd::{Ints, LANES, across, load, unroll};

/// Where the sums of a block of rows go, for one panel of columns at a time.
#[derive(Clone)]
pub(crate) struct Outlet<'a> {
    epilogue: &'a Epilogue<'a>,
    first_row: usize,
    codings: Codings<'a>,
    /// The fastest route that the codings allow.
    best: Route,
    columns: Columns<'a>,
    route: Route,
}

impl<'a> Outlet<'a> {
    /// For rows from `first_row` of the output on, and as yet no columns.
    pub(crate) fn new(epilogue: &'a Epilogue<'a>, first_row: usize, codings: Codings<'a>) -> Self {
        let tame = epilogue.requantizer.is_none_or(|requantizer| {
            let within = |coding: &Coding| coding.scale <= requantizer.largest_input_scale;
            match codings {
                Codings::Same(coding) => within(&coding),
                Codings::ByRow(codings) => codings.iter().all(within),
            }
        });
        Self {
            epilogue,
            first_row,
            codings,
            best: if tame { epilogue.route } else { GENERAL },
            columns: Columns {
                range: 0..0,
                sums: &[],
                zeros: None,
            },
            route: GENERAL,
        }
    }

    /// Moves on to `columns`.
    pub(crate) fn aim(&mut self, columns: Columns<'a>) {
        let ragged = self.epilogue.residual.is_some() && !columns.range.len().is_multiple_of(LANES);
        let general = ragged || columns.zeros.is_some();
        self.route = if general { GENERAL } else { self.best };
        self.columns = columns;
    }

    /// The units that the columns take.
    pub(crate) fn units(&self) -> usize {
        self.columns.range.len().div_ceil(LANES)
    }

    pub(crate) fn route(&self) -> Route {
        self.route
    }

    /// What the sums must start at, for a tile that multiplies `code - offset`.
    #[inline(always)]
    pub(crate) fn start<S: Simd, const V: usize>(&self, simd: S, offset: u8) -> Start<'_, S, V> {
        let (mut sums, all) = ([Ints::splat(simd, 0); V], &self.columns.sums[..V * LANES]);
        across!(v < V => sums[v] = load(simd, all, v));
        let codings = match self.codings {
            Codings::ByRow(codings) => Some(codings),
            Codings::Same(coding) => {
                across!(v < V => sums[v] *= i32::from(offset) - coding.zero);
                None
            }
        };
        Start {
            sums,
            codings,
            offset,
        }
    }

    /// The stages, for columns that take `V` units. `ROUTE` must be this outlet's, or [`GENERAL`].
    #[inline(always)]
    pub(crate) fn stages<S: Simd, const V: usize, const ROUTE: Route>(
        &self,
        simd: S,
    ) -> Loaded<'_, S, V, ROUTE> {
        assert!(self.units() == V && (ROUTE == self.route || ROUTE == GENERAL));
        Loaded::new(
            simd,
            self.epilogue,
            self.first_row,
            self.codings,
            &self.columns,
        )
    }

    /// Finishes sums that are in memory, each for its row of the block. All the tiles of a level
    /// share this code, so it serves those that are too seldom used to repay their own.
    ///
    /// # Safety
    /// As [`Loaded::finish`], for each row.
    #[inline(never)]
    pub(crate) unsafe fn finish<S: Simd, const V: usize>(
        &self,
        simd: S,
        rows: &[usize],
        sums: &[[Ints<S>; V]],
    ) {
        macro_rules! each_row {
            ($route:ident) => {
                simd.vectorize(
                    #[inline(always)]
                    || {
                        let stages = self.stages::<S, V, $route>(simd);
                        for (&row, &sums) in rows.iter().zip(sums) {
                            // SAFETY: the caller's contract.
                            unsafe { stages.finish(row, [sums]) };
                        }
                    },
                )
            };
        }
        by_route!(self.route, ROUTE => each_row!(ROUTE), each_row!(GENERAL));
    }
}

/// What takes the activations' zero point out of the sums. Terms may wrap, but the true sum fits.
pub(crate) struct Start<'a, S: Simd, const V: usize> {
    /// Every row's start, or else the columns' sums.
    sums: [Ints<S>; V],
    codings: Option<&'a [Coding]>,
    offset: u8,
}

impl<S: Simd, const V: usize> Start<'_, S, V> {
    /// For `R` rows from `row` of the block on.
    #[inline(always)]
    pub(crate) fn rows<const R: usize>(&self, row: usize) -> [[Ints<S>; V]; R] {
        let mut start = [self.sums; R];
        if let Some(codings) = self.codings {
            let codings = &codings[row..][..R];
            unroll!(r < R => across!(v < V => start[r][v] *= i32::from(self.offset) - codings[r].zero));
        }
        start
    }
}
