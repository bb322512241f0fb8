//! The kernel of softmax attention.
//!
//! Queries lie across the lanes. Each one's maximum, sum and result then grow within its own lane,
//! so no step shuffles, and no register width can change the order of a sum. Keys and values are
//! broadcast from their rows. Only the queries and the results are transposed.

#![allow(unsafe_code)]

mod head;

use std::ops::Range;

use crate::context::Context;
use crate::element::DType;
use crate::error::Result;
use crate::layout::{Layout, Order};
use crate::simd::dispatch;
use crate::strided::{Grid, Output};
use crate::view::View;
use head::{Head, Place};

/// The queries of one task. Long sequences are cut, so that even one head keeps all threads busy.
const TASK_QUERIES: usize = 512;

/// Some tokens of one entry of a batch.
pub(crate) struct Sequence {
    pub(crate) batch: usize,
    pub(crate) queries: Range<usize>,
    pub(crate) keys: Range<usize>,
}

/// Attends within each head of each sequence. The operands are `[batch, heads, tokens, depth]`, and the rows
/// of `out`, shaped `shape`, are the sequences' queries in order.
///
/// Panics unless the operands have one depth and the sequences' tokens, the key heads divide the heads,
/// every query has a key, and `out` is f32.
pub(crate) fn attend(
    cx: &Context,
    op: &'static str,
    operands: [&View<f32>; 3],
    (sequences, scale): (&[Sequence], f32),
    (shape, out): (&[usize], &mut dyn Output),
) -> Result<()> {
    assert!(out.dtype() == DType::F32);
    let fill = &mut |out: &Grid| {
        let ([q, k, v], mut ends) = (operands.map(View::shape), Vec::new());
        let (heads, group, depth) = (q[1], q[1] / k[1], q[3]);
        assert!(k == v && k[3] == depth && k[1] * group == heads);
        // The tasks and the rows up to the end of each sequence.
        let (mut tasks, mut rows, mut pairs, mut longest) = (0, 0, 0usize, [0, 0]);
        for Sequence { queries, keys, .. } in sequences {
            assert!(
                queries.end <= q[2] && keys.end <= k[2] && (queries.is_empty() || !keys.is_empty())
            );
            (tasks, rows) = (
                tasks + heads * queries.len().div_ceil(TASK_QUERIES),
                rows + queries.len(),
            );
            pairs = pairs.saturating_add(queries.len().saturating_mul(keys.len()));
            longest = [longest[0].max(queries.len()), longest[1].max(keys.len())];
            ends.push((tasks, rows));
        }
        assert!(
            shape[shape.len() - 1] == heads * depth
                && shape.iter().product::<usize>() == rows * heads * depth
        );
        cx.try_share(cx.workers_for(pairs.saturating_mul(2 * heads * depth)), tasks, &|tasks| {
            let mut scratch = Head::new(op, longest, depth, scale)?;
            for task in tasks {
                let number = ends.partition_point(|end| end.0 <= task);
                let (Sequence { batch, queries, keys }, (end, rows)) = (&sequences[number], ends[number]);
                let parts = queries.len().div_ceil(TASK_QUERIES);
                let own = task - (end - heads * parts);
                let (head, first) = (own / parts, own % parts * TASK_QUERIES);
                let place = Place {
                    keys: keys.clone(),
                    queries: queries.start + first..queries.end.min(queries.start + first + TASK_QUERIES),
                    corner: (rows - queries.len() + first, head * depth),
                };
                let [q, k, v] = [(0, head), (1, head / group), (2, head / group)].map(|(i, head)| matrix(operands[i], *batch, head));
                let (q, k, v) = (q?, k?, v?);
                let grids = [&q, &k, &v].map(|x| Grid::reading(x.source(), 1));
                // SAFETY: by the assertions the place is in all four, and the tasks partition `out`.
                dispatch!(cx.level(), simd => unsafe { scratch.attend(simd, &grids, &place, out) });
            }
            Ok(())
        })
    };
    // SAFETY: the tasks cover every token and head.
    unsafe { Grid::write(out, op, (shape, Order::RowMajor), shape.len() - 1, fill) }
}

/// The `[tokens, depth]` of one head.
fn matrix<'a>(x: &View<'a, f32>, batch: usize, head: usize) -> Result<View<'a, f32>> {
    let (data, layout) = x.parts();
    let Layout {
        offset,
        shape,
        strides,
    } = layout.narrow(0, batch, 1).narrow(1, head, 1);
    View::strided(data, offset, &shape[2..], &strides[2..])
}
