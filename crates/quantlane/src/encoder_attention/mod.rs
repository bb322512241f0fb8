//! The kernel of softmax attention.
//!
//! Queries lie across the lanes. Each one's maximum, sum and result then grow within its own lane,
//! so no step shuffles, and no register width can change the order of a sum. Keys and values are
//! broadcast from their rows. Only the queries and the results are transposed.

#![allow(unsafe_code)]

mod head;

use crate::context::Context;
use crate::element::DType;
use crate::error::Result;
use crate::layout::Order;
use crate::simd::dispatch;
use crate::strided::{Grid, Output, Source};
use head::{Head, Place};

/// The queries of one task. Long sequences are cut, so that even one head keeps all threads busy.
const TASK_QUERIES: usize = 512;

/// Attends within each head of each sequence. Panics unless the operands and `out` are f32, all
/// `[tokens, heads * depth]`, and the lengths sum to the tokens.
pub(crate) fn attend(
    cx: &Context,
    op: &'static str,
    operands: [Source; 3],
    heads: usize,
    lengths: &[usize],
    out: &mut dyn Output,
) -> Result<()> {
    let (shape, dtype) = (operands[0].shape(), DType::F32);
    assert!(
        operands
            .iter()
            .all(|x| (x.shape(), x.dtype()) == (shape, dtype))
            && out.dtype() == dtype
    );
    assert!(
        shape.len() == 2
            && shape[0] == lengths.iter().sum::<usize>()
            && shape[1].is_multiple_of(heads)
    );
    let (operands, depth) = (operands.map(|x| Grid::reading(x, 1)), shape[1] / heads);
    let fill = &mut |out: &Grid| {
        let (mut places, mut first) = (Vec::new(), 0);
        for &len in lengths.iter().filter(|&&len| len > 0) {
            let parts = len.div_ceil(TASK_QUERIES);
            places.push((
                first..first + len,
                places.last().map_or(0, |last: &(_, usize)| last.1) + heads * parts,
            ));
            first += len;
        }
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let workers = cx.workers_for((shape[0] * shape[1]).saturating_mul(2 * longest));
        cx.try_share(workers, places.last().map_or(0, |last| last.1), &|tasks| {
            let mut head = Head::new(op, longest, depth)?;
            for task in tasks {
                let (tokens, end) = &places[places.partition_point(|place| place.1 <= task)];
                let parts = tokens.len().div_ceil(TASK_QUERIES);
                let own = task - (end - heads * parts);
                let start = tokens.start + own % parts * TASK_QUERIES;
                let place = Place {
                    keys: tokens.clone(),
                    queries: start..tokens.end.min(start + TASK_QUERIES),
                    column: own / parts * depth,
                };
                // SAFETY: by the assertions the place is in all four, and the tasks partition `out`.
                dispatch!(cx.level(), simd => unsafe { head.attend(simd, &operands, &place, out) });
            }
            Ok(())
        })
    };
    // SAFETY: the tasks cover every token and head.
    unsafe { Grid::write(out, op, (shape, Order::RowMajor), 1, fill) }
}
