//! An output seen as a matrix, which the threads of a product fill piece by piece.

use super::operand::{Address, Output};
use super::plane::put;
use crate::element::DType;
use crate::error::Result;
use crate::layout::{Order, RowMap};

/// An output whose columns are one axis, and whose rows are all the others in order.
pub(crate) struct Grid {
    base: Address,
    dtype: DType,
    rows: RowMap,
    column_step: isize,
}

/// The start of one row of a [`Grid`].
#[derive(Clone, Copy)]
pub(crate) struct GridRow(Address);

impl Grid {
    /// Has `fill` write a result of `shape` whose columns are axis `columns`, unless it is empty.
    ///
    /// # Safety
    /// `fill` must write every element.
    pub(crate) unsafe fn write(
        out: &mut dyn Output,
        op: &'static str,
        result: (&[usize], Order),
        columns: usize,
        fill: &mut dyn FnMut(&Self),
    ) -> Result<()> {
        let dtype = out.dtype();
        // SAFETY: the caller's contract; a grid offers no way to read.
        unsafe {
            out.write(op, result, &mut |out| {
                let (base, column_step) = (out.raw.base, out.raw.step(columns));
                let rows = RowMap::new(out.raw.layout, columns);
                fill(&Self {
                    base,
                    dtype,
                    rows,
                    column_step,
                });
            })
        }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub(crate) fn row(&self, row: usize) -> GridRow {
        GridRow(
            self.base
                .step(self.rows.offset(row), self.dtype.size() as isize),
        )
    }

    /// Hints that `column` of `row`, which need not exist, will be written soon.
    #[inline(always)]
    pub(crate) fn prefetch(&self, row: GridRow, column: usize) {
        let _address = row.0.step(column, self.column_step).0;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64, and a prefetch accesses no memory.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(_address.cast());
        }
    }

    /// Writes the first `count` of `values` to `row`, from `column` on.
    ///
    /// # Safety
    /// Those elements must exist, have the size of `T`, and be written by no other thread.
    #[inline(always)]
    pub(crate) unsafe fn put<T: Copy, const N: usize>(
        &self,
        row: GridRow,
        column: usize,
        count: usize,
        values: [T; N],
    ) {
        /// Out of line, so that the usual case keeps `values` in registers.
        #[inline(never)]
        unsafe fn some<T: Copy>(to: Address, step: isize, values: &[T]) {
            // SAFETY: the contract of `put`.
            unsafe {
                if step == size_of::<T>() as isize {
                    return to
                        .0
                        .cast::<T>()
                        .copy_from_nonoverlapping(values.as_ptr(), values.len());
                }
                values
                    .iter()
                    .enumerate()
                    .for_each(|(i, &value)| put(to.step(i, step), value));
            }
        }
        let to = row.0.step(column, self.column_step);
        // SAFETY: the caller's contract.
        unsafe {
            if count == N && self.column_step == size_of::<T>() as isize {
                put(to, values);
            } else {
                let spilled = values;
                some(to, self.column_step, &spilled[..count]);
            }
        }
    }
}
