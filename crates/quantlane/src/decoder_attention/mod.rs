//! The kernel of attention with options, and with a cache.
//!
//! Keys lie across the lanes, so one query keeps them as busy as many do. Each query's arithmetic
//! depends on nothing but the keys that it sees. A token thus has the same bits whichever others
//! came with it.

#![allow(unsafe_code)]

mod block;
mod memory;
mod product;

pub(crate) use block::{Call, Sequence};
pub(crate) use memory::Memory;

use crate::array::Array;
use crate::context::Context;
use crate::error::Result;
use crate::layout::Order;
use crate::strided::Grid;
use crate::view::View;
use block::Block;

/// The rows of a block. More would push its scores out of the cache.
const ROWS: usize = 24;

/// Where the keys and values are.
#[derive(Clone, Copy)]
pub(crate) enum Keys<'a> {
    /// In `k` and `v`, from which each thread lays out the head that it works on.
    Given([&'a View<'a, f32>; 2]),
    /// In a cache's memory for each head, for the one sequence.
    Cached(&'a [Memory]),
}

/// Panics unless the operands have the sequences' rows and the call's heads, which are not empty.
pub(crate) fn attend(
    cx: &Context,
    op: &'static str,
    call: &Call,
    keys: Keys,
    sequences: &[Sequence],
) -> Result<Array<f32>> {
    let (heads, tokens) = (call.key_heads * call.group, call.q.shape()[0]);
    let (depth, per_block) = (call.q.shape()[1] / heads, (ROWS / call.group).max(1));
    let fill = &mut |out: &Grid| {
        let (mut ends, mut next, mut pairs) = (Vec::new(), 0, 0usize);
        for Sequence { queries, keys } in sequences {
            assert_eq!(std::mem::replace(&mut next, queries.end), queries.start);
            ends.push(
                ends.last().unwrap_or(&0) + call.key_heads * queries.len().div_ceil(per_block),
            );
            pairs = pairs.saturating_add(queries.len().saturating_mul(keys.len()));
        }
        assert!(next == tokens && out.has_runs());
        let longest = sequences
            .iter()
            .map(|sequence| sequence.keys.len())
            .max()
            .unwrap_or(0);
        let workers = cx.workers_for(pairs.saturating_mul(heads * (depth + call.value_depth)));
        cx.try_share(workers, ends.last().copied().unwrap_or(0), &|tasks| {
            let (mut block, mut own, mut held) = (Block::default(), Memory::default(), None);
            for task in tasks {
                let number = ends.partition_point(|&end| end <= task);
                let sequence = &sequences[number];
                let (len, blocks) = (
                    sequence.queries.len(),
                    sequence.queries.len().div_ceil(per_block),
                );
                let place = task - (ends[number] - call.key_heads * blocks);
                let (head, first) = (place / blocks, place % blocks * per_block);
                let memory = match keys {
                    Keys::Cached(memories) => &memories[head],
                    Keys::Given(operands) => {
                        if held.is_none() {
                            own = Memory::new(op, longest, [depth, call.value_depth])?;
                        }
                        if held.replace((number, head)) != Some((number, head)) {
                            own.store(0, operands, sequence.keys.clone(), (head, call.key_heads));
                        }
                        &own
                    }
                };
                let queries = first..len.min(first + per_block);
                let results =
                    block.attend(cx.level(), op, call, (memory, head), (sequence, queries))?;
                for (row, result) in results.enumerate() {
                    let column = (head * call.group + row % call.group) * call.value_depth;
                    let to = out.at(sequence.queries.start + first + row / call.group, column);
                    // SAFETY: a result is one head long, rows are runs, and the tasks partition `out`.
                    unsafe {
                        to.cast::<f32>()
                            .copy_from_nonoverlapping(result.as_ptr(), result.len())
                    };
                }
            }
            Ok(())
        })
    };
    let shape = [tokens, heads.saturating_mul(call.value_depth)];
    // SAFETY: by the assertions, the tasks cover every token and head.
    Array::collect(|out| unsafe { Grid::write(out, op, (&shape, Order::RowMajor), 1, fill) })
}
