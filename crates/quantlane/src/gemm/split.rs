//! How a product is cut into tasks.

use std::ops::Range;

use crate::context::Context;

/// How many threads are worth using on `products` multiplications.
pub(crate) fn workers_for(cx: &Context, products: &[usize]) -> usize {
    let count = (products.iter()).fold(1usize, |all, &factor| all.saturating_mul(factor));
    // A core multiplies about four times in the time that it moves a byte.
    cx.workers_for(count / 4)
}

/// Blocks of rows by runs of panels.
pub(crate) struct Split {
    rows: usize,
    block_rows: usize,
    panels: usize,
    task_panels: usize,
}

impl Split {
    /// Even blocks of about `most` rows or fewer, in multiples of `multiple`. The panels are split
    /// as well if that leaves too few tasks to keep `workers` evenly busy.
    pub(crate) fn new(
        workers: usize,
        rows: usize,
        panels: usize,
        most: usize,
        multiple: usize,
    ) -> Self {
        let mut blocks = rows.div_ceil(most);
        if blocks > 1 {
            // So that no two threads stage the same block, unless one falls behind.
            blocks = blocks.next_multiple_of(workers.min(blocks));
        }
        let block_rows = rows.div_ceil(blocks).next_multiple_of(multiple).min(rows);
        let wanted = if workers > 1 {
            workers.saturating_mul(8)
        } else {
            1
        };
        Self {
            rows,
            block_rows,
            panels,
            task_panels: panels.div_ceil(wanted.div_ceil(rows.div_ceil(block_rows))),
        }
    }

    /// The rows of the largest block.
    pub(crate) fn block_rows(&self) -> usize {
        self.block_rows
    }

    pub(crate) fn tasks(&self) -> usize {
        self.rows.div_ceil(self.block_rows) * self.panels.div_ceil(self.task_panels)
    }

    /// A task's rows and panels. Neighbouring tasks share their rows.
    pub(crate) fn task(&self, task: usize) -> (Range<usize>, Range<usize>) {
        let per_block = self.panels.div_ceil(self.task_panels);
        let row = task / per_block * self.block_rows;
        let panel = task % per_block * self.task_panels;
        (
            row..self.rows.min(row + self.block_rows),
            panel..self.panels.min(panel + self.task_panels),
        )
    }
}
