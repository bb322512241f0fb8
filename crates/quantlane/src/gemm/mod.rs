//! The exact u8 by i8 matrix product.
//!
//! A thread takes a block of rows, which stays in its L2 cache, and sweeps it with one panel of
//! weights after another, each of which stays in L1. A tile runs the whole depth in registers, so
//! its sums go straight to the epilogue.

#![allow(unsafe_code)]

mod arrange;
mod epilogue;
mod grouping;
mod pack;
mod rows;
pub(crate) mod tile;

use std::ops::Range;

pub(crate) use epilogue::{Affine, Epilogue, Finish, Row, Sums};
pub(crate) use pack::{Matrix, check_depth, weight_zeros};
pub(crate) use rows::{Activations, Coding, Input, MatrixRows, RowSource, Staged, Workspace};

use crate::Context;
use crate::error::{Result, bail};
use crate::layout::{Order, per_axis};
use crate::simd::BLOCK;
use crate::strided::{Grid, Output};
use tile::PANEL;

/// A block of rows takes about this much of the L2 cache.
const BLOCK_BYTES: usize = 128 << 10;

/// The rows of a block, whose sums share the L1 cache with a panel. A multiple of every tile's.
const MAX_ROWS: usize = 96;

/// The rows that a tile sweeps between prefetches of their output. Fetched all at once by the
/// epilogue, those scattered lines would stall it.
const PASS: usize = 24;

/// How many threads are worth using on `products` multiplications.
pub(crate) fn workers_for(cx: &Context, products: &[usize]) -> usize {
    // A core multiplies about four times in the time that it moves a byte.
    cx.workers_for(
        products
            .iter()
            .fold(1usize, |all, &factor| all.saturating_mul(factor))
            / 4,
    )
}

/// How a product's rows and columns are cut into tasks.
pub(crate) struct Split {
    rows: usize,
    block_rows: usize,
    strips: usize,
    task_strips: usize,
}

impl Split {
    /// Blocks of at most `most` rows, in multiples of `multiple`. Columns are split as well if
    /// that leaves too few tasks to keep `workers` evenly busy.
    pub(crate) fn new(
        workers: usize,
        rows: usize,
        columns: usize,
        most: usize,
        multiple: usize,
    ) -> Self {
        let block_rows = rows
            .div_ceil(rows.div_ceil(most))
            .next_multiple_of(multiple);
        let wanted = if workers > 1 { 8 * workers } else { 1 };
        let strips = columns.div_ceil(BLOCK);
        let task_strips = strips.div_ceil(wanted.div_ceil(rows.div_ceil(block_rows)));
        Self {
            rows,
            block_rows,
            strips,
            task_strips,
        }
    }

    #[cfg(target_arch = "x86_64")]
    pub(crate) fn block_rows(&self) -> usize {
        self.block_rows
    }

    pub(crate) fn tasks(&self) -> usize {
        self.rows.div_ceil(self.block_rows) * self.strips.div_ceil(self.task_strips)
    }

    /// A task's rows, and its strips of [`BLOCK`] columns. Neighbouring tasks share their rows.
    pub(crate) fn task(&self, task: usize) -> (Range<usize>, Range<usize>) {
        let per_block = self.strips.div_ceil(self.task_strips);
        let (row, strip) = (
            task / per_block * self.block_rows,
            task % per_block * self.task_strips,
        );
        (
            row..self.rows.min(row + self.block_rows),
            strip..self.strips.min(strip + self.task_strips),
        )
    }
}

/// Multiplies `source` by each of `groups`, which have one shape, and writes the products side by
/// side to the `rows` of `grid`. The source counts its rows from 0.
///
/// # Safety
/// The grid must have those rows, at least one, and a column for each of the groups'. Nothing else
/// may write them meanwhile.
pub(crate) unsafe fn multiply(
    cx: &Context,
    source: &dyn RowSource,
    groups: &[Matrix],
    finish: Finish,
    grid: &Grid,
    rows: Range<usize>,
) {
    let (pitch, columns) = (groups[0].pitch(), groups[0].columns());
    // One row's product runs at the speed of memory, like that of four.
    let workers = workers_for(cx, &[rows.len().max(4), pitch, columns, groups.len()]);
    let most = (BLOCK_BYTES / pitch.max(1)).clamp(24, MAX_ROWS) / 4 * 4;
    // The hardware's own prefetcher follows rows that lie close together.
    let scattered = groups.len() * columns * grid.dtype().size() > 512;
    let split = Split::new(workers, rows.len(), columns, most, 4);

    cx.share(workers, groups.len() * split.tasks(), &|mut tasks| {
        let mut workspace = Workspace::new(pitch);
        let mut sums = Sums::new(split.block_rows.min(rows.len()));
        let mut targets = Vec::with_capacity(split.block_rows);
        let describe = |task: usize| (task / split.tasks(), split.task(task % split.tasks()));
        let mut next = tasks.next().map(describe);
        while let Some((group, (block, _))) = next.clone() {
            let matrix = &groups[group];
            let staged = source.stage(&cx.alone(), group, block.clone(), &mut workspace);
            targets.clear();
            targets.extend(block.clone().zip(staged.codings).map(|(row, coding)| Row {
                to: grid.row(rows.start + row),
                scale: coding.scale,
                zero: coding.zero - matrix.activation_offset(),
            }));
            let row_sums = matrix.zeros().map(|_| staged.centred_sums(matrix.depth()));
            let epilogue = Epilogue {
                finish,
                grid,
                first: group * columns,
                column_sums: matrix.sums(),
            };

            // The staged rows serve for as long as this thread draws tasks of the same block.
            while let Some((_, (_, strips))) =
                next.take_if(|next| next.0 == group && next.1.0 == block)
            {
                for strip in strips {
                    let (column, sums) = (strip * BLOCK, sums.rows(block.len()));
                    for half in 0..(columns - column).min(BLOCK).div_ceil(PANEL) {
                        let panel = matrix.panel(2 * strip + half);
                        for (pass, (sums, targets)) in
                            sums.chunks_mut(PASS).zip(targets.chunks(PASS)).enumerate()
                        {
                            for row in targets.iter().filter(|_| scattered) {
                                grid.prefetch(
                                    row.to,
                                    epilogue.first + column + (half + 1) * PANEL - 1,
                                );
                            }
                            panel.multiply(
                                &staged.codes[pass * PASS * staged.stride..],
                                staged.stride,
                                sums,
                                half,
                            );
                        }
                    }
                    if let Some((zeros, row_sums)) = matrix.zeros().zip(row_sums.as_ref()) {
                        subtract_outer_product(sums, row_sums, &zeros[column..]);
                    }
                    // SAFETY: the tasks partition the caller's rows and columns.
                    unsafe {
                        epilogue.store(
                            cx.level(),
                            sums,
                            &targets,
                            column..columns.min(column + BLOCK),
                        )
                    };
                }
                next = tasks.next().map(describe);
            }
        }
    });
}

/// Takes the weights' zero points out of the sums.
fn subtract_outer_product(sums: &mut [[i32; BLOCK]], row_sums: &[i32], zeros: &[i8]) {
    for (sums, row_sum) in sums.iter_mut().zip(row_sums) {
        for (sum, &zero) in sums.iter_mut().zip(zeros) {
            *sum = sum.wrapping_sub(row_sum.wrapping_mul(zero.into()));
        }
    }
}

/// Multiplies `a`, shaped `[.., depth]`, by `matrix`.
pub(crate) fn product(
    cx: &Context,
    op: &'static str,
    a: Activations,
    matrix: &Matrix,
    finish: Finish,
    out: &mut dyn Output,
) -> Result<()> {
    let mut shape = per_axis(&a.layout.shape);
    let Some((last, batch)) = shape
        .split_last_mut()
        .filter(|(last, _)| **last == matrix.depth())
    else {
        let (found, depth) = (&a.layout.shape, matrix.depth());
        bail!(
            Shape,
            op,
            "the input has shape {found:?}, but the weights need [.., {depth}]"
        );
    };
    *last = matrix.columns();
    let (rows, axis) = (batch.iter().product(), batch.len());
    // SAFETY: the grid has these rows and the matrix's columns, all of which `multiply` writes.
    unsafe {
        Grid::write(out, op, (&shape, Order::RowMajor), axis, &mut |grid| {
            multiply(
                cx,
                &MatrixRows::new(a),
                std::slice::from_ref(matrix),
                finish,
                grid,
                0..rows,
            );
        })
    }
}
