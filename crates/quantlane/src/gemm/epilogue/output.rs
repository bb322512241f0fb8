//! Where a block's sums go.

use fearless_simd::prelude::*;

use super::Epilogue;
use super::fusion::{Fusion, GENERAL, by_fusion};
use super::post_ops::{Columns, PostOps, RowQParams};
use crate::input::RawQParams;
use crate::simd::{Ints, LANES, across, load, unroll};

/// Where the sums of a block of rows go, for one panel of columns at a time.
#[derive(Clone)]
pub(crate) struct OutputBlock<'a> {
    epilogue: &'a Epilogue<'a>,
    first_row: usize,
    row_qparams: RowQParams<'a>,
    /// The fastest fusion that the rows' scales allow.
    best: Fusion,
    columns: Columns<'a>,
    fusion: Fusion,
}

impl<'a> OutputBlock<'a> {
    /// For rows from `first_row` of the output on, and as yet no columns.
    pub(crate) fn new(
        epilogue: &'a Epilogue<'a>,
        first_row: usize,
        row_qparams: RowQParams<'a>,
    ) -> Self {
        let in_range = epilogue.requantizer.is_none_or(|requantizer| {
            let within = |qparams: &RawQParams| qparams.scale <= requantizer.largest_input_scale;
            match row_qparams {
                RowQParams::Same(qparams) => within(&qparams),
                RowQParams::ByRow(row_qparams) => row_qparams.iter().all(within),
            }
        });
        Self {
            epilogue,
            first_row,
            row_qparams,
            best: if in_range { epilogue.fusion } else { GENERAL },
            columns: Columns {
                range: 0..0,
                sums: &[],
                zeros: None,
            },
            fusion: GENERAL,
        }
    }

    /// Moves on to `columns`.
    pub(crate) fn set_columns(&mut self, columns: Columns<'a>) {
        let ragged = self.epilogue.residual.is_some() && !columns.range.len().is_multiple_of(LANES);
        let general = ragged || columns.zeros.is_some();
        self.fusion = if general { GENERAL } else { self.best };
        self.columns = columns;
    }

    /// The units that the columns take.
    pub(crate) fn units(&self) -> usize {
        self.columns.range.len().div_ceil(LANES)
    }

    pub(crate) fn fusion(&self) -> Fusion {
        self.fusion
    }

    /// What the sums must start at, for a tile that multiplies `code - offset`.
    #[inline(always)]
    pub(crate) fn compensation<S: Simd, const V: usize>(
        &self,
        simd: S,
        offset: u8,
    ) -> Compensation<'_, S, V> {
        let (mut sums, all) = ([Ints::splat(simd, 0); V], &self.columns.sums[..V * LANES]);
        across!(v < V => sums[v] = load(simd, all, v));
        let row_qparams = match self.row_qparams {
            RowQParams::ByRow(row_qparams) => Some(row_qparams),
            RowQParams::Same(qparams) => {
                across!(v < V => sums[v] *= i32::from(offset) - qparams.zero);
                None
            }
        };
        Compensation {
            sums,
            row_qparams,
            offset,
        }
    }

    /// The stages, for columns that take `V` units. `FUSION` must be this output's, or [`GENERAL`].
    #[inline(always)]
    pub(crate) fn stages<S: Simd, const V: usize, const FUSION: Fusion>(
        &self,
        simd: S,
    ) -> PostOps<'_, S, V, FUSION> {
        assert!(self.units() == V && (FUSION == self.fusion || FUSION == GENERAL));
        PostOps::new(
            simd,
            self.epilogue,
            self.first_row,
            self.row_qparams,
            &self.columns,
        )
    }

    /// Finishes sums that are in memory, each for its row of the block. All the tiles of a level
    /// share this code, so it serves those that are too seldom used to repay their own.
    ///
    /// # Safety
    /// As [`PostOps::finish`], for each row.
    #[inline(never)]
    pub(crate) unsafe fn finish<S: Simd, const V: usize>(
        &self,
        simd: S,
        rows: &[usize],
        sums: &[[Ints<S>; V]],
    ) {
        macro_rules! each_row {
            ($fusion:ident) => {
                simd.vectorize(
                    #[inline(always)]
                    || {
                        let stages = self.stages::<S, V, $fusion>(simd);
                        for (&row, &sums) in rows.iter().zip(sums) {
                            // SAFETY: the caller's contract.
                            unsafe { stages.finish(row, [sums]) };
                        }
                    },
                )
            };
        }
        by_fusion!(self.fusion, FUSION => each_row!(FUSION), each_row!(GENERAL));
    }
}

/// What takes the activations' zero point out of the sums. Terms may wrap, but the true sum fits.
pub(crate) struct Compensation<'a, S: Simd, const V: usize> {
    /// Every row's start, or else the columns' sums.
    sums: [Ints<S>; V],
    row_qparams: Option<&'a [RawQParams]>,
    offset: u8,
}

impl<S: Simd, const V: usize> Compensation<'_, S, V> {
    /// For `R` rows from `row` of the block on.
    #[inline(always)]
    pub(crate) fn rows<const R: usize>(&self, row: usize) -> [[Ints<S>; V]; R] {
        let mut start = [self.sums; R];
        if let Some(row_qparams) = self.row_qparams {
            let row_qparams = &row_qparams[row..][..R];
            unroll!(r < R => across!(v < V => start[r][v] *= i32::from(self.offset) - row_qparams[r].zero));
        }
        start
    }
}
