//! A tensor seen as a matrix, which the threads of a kernel read or fill piece by piece.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::operand::{Address, Operand, Output, Source};
use crate::element::DType;
use crate::error::Result;
use crate::layout::{Order, RowMap};
use crate::simd::{BLOCK, Codes, partial};

/// A tensor whose columns are one axis, and whose rows are all the others in order.
pub(crate) struct Grid<'a> {
    base: Address,
    dtype: DType,
    rows: RowMap,
    /// The address of the first element and the bytes between rows, if they are evenly spaced.
    even: Option<(Address, isize)>,
    column_step: isize,
    elements: PhantomData<&'a [u8]>,
}

impl<'a> Grid<'a> {
    fn new(raw: Operand, dtype: DType, columns: usize) -> Self {
        let single = raw.layout.shape[columns] == 1;
        let rows = RowMap::new(raw.layout, columns);
        Self {
            even: (rows.even_stride()).map(|stride| (raw.origin(), stride * raw.size as isize)),
            base: raw.base,
            dtype,
            rows,
            column_step: if single {
                raw.size as isize
            } else {
                raw.step(columns)
            },
            elements: PhantomData,
        }
    }

    /// `x`, to read, with axis `columns` as its columns.
    pub(crate) fn reading(x: Source<'a>, columns: usize) -> Self {
        Self::new(x.raw, x.dtype(), columns)
    }

    /// Has `fill` write a result of `shape` whose columns are axis `columns`, unless it is empty.
    ///
    /// # Safety
    /// Unless it fails, `fill` must write every element. It must read none.
    pub(crate) unsafe fn write(
        out: &mut dyn Output,
        op: &'static str,
        result: (&[usize], Order),
        columns: usize,
        fill: &mut dyn FnMut(&Grid) -> Result<()>,
    ) -> Result<()> {
        let dtype = out.dtype();
        // SAFETY: the caller's contract.
        unsafe {
            out.try_write(op, result, &mut |out| {
                fill(&Grid::new(out.raw, dtype, columns))
            })
        }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether each row is a run.
    pub(crate) fn has_runs(&self) -> bool {
        self.column_step == self.dtype.size() as isize
    }

    /// The bytes from each row to the next, if rows are runs and evenly spaced.
    #[inline]
    pub(crate) fn row_step(&self) -> Option<isize> {
        self.even.filter(|_| self.has_runs()).map(|(_, step)| step)
    }

    /// The address of an element.
    #[inline(always)]
    pub(crate) fn at(&self, row: usize, column: usize) -> *mut u8 {
        let row = match self.even {
            Some((origin, step)) => origin.step(row, step),
            None => self.uneven_row(row),
        };
        row.step(column, self.column_step).0
    }

    #[inline(never)]
    fn uneven_row(&self, row: usize) -> Address {
        (self.base).step(self.rows.offset(row), self.dtype.size() as isize)
    }

    /// The address `count` columns after `from`.
    #[inline(always)]
    pub(crate) fn along(&self, from: *const u8, count: usize) -> *mut u8 {
        Address(from.cast_mut()).step(count, self.column_step).0
    }

    /// `count` elements of type `T` from `from` on along its row, then zeros.
    ///
    /// # Safety
    /// They must exist, be of that size and fit a [`BLOCK`] of bytes, in a grid for reading.
    #[inline(always)]
    pub(crate) unsafe fn get<S: Simd, T: Copy>(
        &self,
        simd: S,
        from: *const u8,
        count: usize,
    ) -> Codes<S> {
        #[inline(never)]
        unsafe fn gather<T: Copy>(from: *const u8, step: isize, count: usize) -> [u8; BLOCK] {
            let mut block = [0; BLOCK];
            for i in 0..count {
                // SAFETY: the contract of `get`.
                unsafe {
                    let value = from.offset(i as isize * step).cast::<T>().read();
                    block.as_mut_ptr().cast::<T>().add(i).write_unaligned(value);
                }
            }
            block
        }
        // SAFETY: the caller's contract.
        unsafe {
            if self.column_step == size_of::<T>() as isize {
                partial::read::<S, 4>(simd, from, count * size_of::<T>())
            } else {
                Codes::load_array(simd, gather::<T>(from, self.column_step, count))
            }
        }
    }

    /// Writes the first `count` elements of type `T` in `bytes`, from `to` on along its row.
    ///
    /// # Safety
    /// As [`get`](Self::get), in a grid for writing, and no other thread may write them.
    #[inline(always)]
    pub(crate) unsafe fn put<S: Simd, T: Copy>(&self, bytes: Codes<S>, to: *mut u8, count: usize) {
        #[inline(never)]
        unsafe fn scatter<T: Copy>(block: [u8; BLOCK], to: *mut u8, step: isize, count: usize) {
            for i in 0..count {
                // SAFETY: the contract of `put`.
                unsafe {
                    let value = block.as_ptr().cast::<T>().add(i).read_unaligned();
                    to.offset(i as isize * step).cast::<T>().write(value);
                }
            }
        }
        // SAFETY: the caller's contract.
        unsafe {
            if self.column_step == size_of::<T>() as isize {
                partial::write::<S, 4>(bytes, to, count * size_of::<T>());
            } else {
                scatter::<T>(bytes.to_array(), to, self.column_step, count);
            }
        }
    }
}
