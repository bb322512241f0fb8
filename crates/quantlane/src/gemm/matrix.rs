//! The right operand: packed weights, and what their zero points and the input's need.

use super::tile::{Packed, Packing};
use crate::arch::{Kernels, with_kernels};
use crate::buffer::zeroed;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::simd::LANES;
use crate::view::View;

/// The deepest reduction whose sum always fits i32: `255 * 255 * 32768 < 2^31`.
pub(crate) const MAX_DEPTH: usize = 32_768;

pub(crate) fn check_depth(op: &'static str, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(
            Shape,
            op,
            "a reduction of depth {depth} is deeper than {MAX_DEPTH}, and may overflow"
        );
    }
    Ok(())
}

/// A zero point for each of `columns`, from none, one or that many; or `None` if all are zero.
pub(crate) fn weight_zeros(
    op: &'static str,
    given: &[i8],
    columns: usize,
) -> Result<Option<Vec<i8>>> {
    if given.len() > 1 && given.len() != columns {
        bail!(
            Shape,
            op,
            "{} zero points do not fit {columns} output channels",
            given.len()
        );
    }
    if given.iter().all(|&zero| zero == 0) {
        return Ok(None);
    }
    let mut all = zeroed(op, columns)?;
    all.iter_mut()
        .zip(given.iter().cycle())
        .for_each(|(zero, given)| *zero = *given);
    Ok(Some(all))
}

/// A `[depth, columns]` matrix, packed for one tile.
pub(crate) struct Matrix {
    depth: usize,
    columns: usize,
    pub(super) packed: Box<dyn Packed>,
    /// The sum of each column, padded to whole units.
    pub(super) sums: Vec<i32>,
    /// The zero point of each column, padded likewise, unless all are zero.
    pub(super) zeros: Option<Vec<i32>>,
}

impl Matrix {
    /// Packs `b`, which is `[depth, columns]`, for the context's tile and on its threads.
    pub(crate) fn new(
        cx: &Context,
        op: &'static str,
        b: &View<i8>,
        zero_points: Option<&[i8]>,
    ) -> Result<Self> {
        let &[depth, columns] = b.shape() else {
            bail!(
                Shape,
                op,
                "the weights have shape {:?}, not [k, n]",
                b.shape()
            );
        };
        check_depth(op, depth)?;
        let mut sums = zeroed(op, columns.next_multiple_of(LANES))?;
        let widen = |given: &[i8]| {
            let mut zeros = zeroed(op, sums.len())?;
            zeros
                .iter_mut()
                .zip(given)
                .for_each(|(zero, &given)| *zero = given.into());
            Ok(zeros)
        };
        let zeros = zero_points.map(widen).transpose()?;
        let packing = &mut Packing {
            cx,
            op,
            b,
            sums: &mut sums,
        };
        Ok(Self {
            depth,
            columns,
            zeros,
            packed: with_kernels!(cx.kernels(), kernels => kernels.pack(packing))?,
            sums,
        })
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    pub(crate) fn columns(&self) -> usize {
        self.columns
    }

    /// The memory that this takes.
    pub(crate) fn bytes(&self) -> usize {
        let vectors = 1 + usize::from(self.zeros.is_some());
        self.packed.bytes() + vectors * size_of_val(&self.sums[..])
    }

    /// The weights again, as `[columns][depth]`.
    pub(crate) fn unpack(&self, op: &'static str) -> Result<Vec<i8>> {
        let mut weights = zeroed(op, self.columns * self.depth)?;
        self.packed.unpack(op, self.depth, &mut weights)?;
        Ok(weights)
    }

    /// One column of [`unpack`](Self::unpack).
    pub(crate) fn column(&self, column: usize, weights: &mut [i8]) {
        self.packed.column(column, weights);
    }

    /// Adds the names of the tile, and of the paths within it.
    pub(crate) fn describe(&self, names: &mut Vec<&'static str>) {
        self.packed.describe(names);
    }
}
