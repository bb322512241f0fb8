//! The loops around the tiles: threads, blocks of rows, groups and panels.

use std::ops::Range;

use super::epilogue::{Columns, Epilogue, OutputBlock, Stages};
use super::matrix::Matrix;
use super::rows::{MatrixRows, RowSource, Staged};
use super::split::{Split, workers_for};
use crate::arch::Scratch;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::input::Activations;
use crate::layout::{Order, per_axis};
use crate::strided::Output;

/// Multiplies `a`, shaped `[.., depth]`, by `matrix`.
pub(crate) fn product(
    cx: &Context,
    op: &'static str,
    a: Activations,
    matrix: &Matrix,
    stages: Stages,
    out: &mut dyn Output,
) -> Result<()> {
    let (mut shape, depth) = (per_axis(&a.layout.shape), matrix.depth());
    let Some((last, batch)) = shape.split_last_mut().filter(|(last, _)| **last == depth) else {
        let found = &a.layout.shape;
        bail!(
            Shape,
            op,
            "the input has shape {found:?}, but the weights need [.., {depth}]"
        );
    };
    *last = matrix.columns();
    let (rows, axis) = (0..batch.iter().product(), batch.len());
    let (source, groups) = (MatrixRows::new(op, a), std::slice::from_ref(matrix));
    // SAFETY: the result has these rows and the matrix's columns, all of which `multiply` writes.
    unsafe {
        Epilogue::write(
            op,
            stages,
            out,
            (&shape, Order::RowMajor, axis),
            &mut |epilogue| multiply(cx, op, &source, groups, epilogue, rows.clone()),
        )
    }
}

/// Multiplies `source` by each of `groups`, and writes the products side by side to `rows` of the
/// output. The source counts its rows from 0. The groups have one shape, but the last may be smaller.
///
/// # Safety
/// The output must have those rows, at least one, and a column for each of the groups'. Nothing
/// else may write them meanwhile.
pub(crate) unsafe fn multiply(
    cx: &Context,
    op: &'static str,
    source: &dyn RowSource,
    groups: &[Matrix],
    epilogue: &Epilogue,
    rows: Range<usize>,
) -> Result<()> {
    let (first, columns) = (&groups[0].packed, groups[0].columns());
    // One row's product runs at the speed of memory, like that of four.
    let workers = workers_for(
        cx,
        &[rows.len().max(4), first.pitch(), columns, groups.len()],
    );
    let most = first.mc(source.row_bytes());
    let counts = groups.iter().map(|group| group.packed.panels().len());
    let per_group = counts.max().unwrap_or(0);
    let split = Split::new(
        workers,
        rows.len(),
        groups.len() * per_group,
        most,
        first.mr(),
    );

    cx.try_share(workers, split.tasks(), &|tasks| {
        let (mut staged, mut scratch, mut held) = (Staged::default(), Scratch::default(), None);
        for (block, panels) in tasks.map(|task| split.task(task)) {
            let touched = panels.start / per_group..panels.end.div_ceil(per_group);
            for (group, matrix) in touched.clone().zip(&groups[touched]) {
                // Staged rows serve for as long as this thread draws tasks of the same block.
                if held.replace((block.start, group)) != Some((block.start, group)) {
                    source.stage(
                        &cx.alone(),
                        group,
                        block.clone(),
                        matrix.packed.pitch(),
                        &mut staged,
                    )?;
                    // SAFETY: the rows are staged for this matrix.
                    unsafe { matrix.packed.arrange(op, staged.rows(), &mut scratch)? };
                    if matrix.zeros.is_some() {
                        // SAFETY: the rows are staged, and the depth is within the pitch.
                        unsafe { staged.add_up(matrix.depth()) };
                    }
                }
                let own =
                    panels.start.saturating_sub(group * per_group)..panels.end - group * per_group;
                let corner = (rows.start + block.start, group * columns);
                // SAFETY: the tasks partition the caller's rows and columns.
                unsafe { multiply_block(matrix, own, &staged, &scratch, epilogue, corner) };
            }
        }
        Ok(())
    })
}

/// Multiplies a block of rows by those of `panels` that the matrix has. Its row 0 and column 0 go
/// to `row` and `column` of the output.
///
/// # Safety
/// The rows must be staged and arranged for the matrix. Those elements must exist, and be this thread's to write.
unsafe fn multiply_block(
    matrix: &Matrix,
    panels: Range<usize>,
    staged: &Staged,
    scratch: &Scratch,
    epilogue: &Epilogue,
    (row, column): (usize, usize),
) {
    let block = OutputBlock::new(epilogue, row, staged.row_qparams());
    let all = matrix.packed.panels().iter().enumerate();
    let mut outputs = all.take(panels.end).skip(panels.start).map(|(panel, own)| {
        let mut output = block.clone();
        output.set_columns(Columns {
            range: column + own.start..column + own.end,
            sums: &matrix.sums[own.start..],
            zeros: (matrix.zeros.as_ref()).map(|zeros| (&zeros[own.start..], staged.sums())),
        });
        (panel, output)
    });
    // SAFETY: the caller's contract.
    unsafe { matrix.packed.run(staged.rows(), scratch, &mut outputs) };
}
