//! The kernels of attention: one in floats, and one in integers.
//!
//! In both, keys lie across the lanes, so one query keeps them as busy as many do. A query's arithmetic depends on
//! nothing but the keys that it sees, so a token has the same bits whichever others came with it.

#![allow(unsafe_code)]

mod call;
mod float;
mod heads;
mod integer;
mod memory;

pub(crate) use call::{Call, Sequence};
pub(crate) use heads::Heads;
pub(crate) use memory::Memory;

use crate::array::Array;
use crate::buffer::reserved;
use crate::context::Context;
use crate::error::Result;
use crate::layout::Order;
use crate::strided::Grid;
use call::Task;
use heads::{Results, Upcoming};

/// Where the keys and values are.
#[derive(Clone, Copy)]
pub(crate) enum Keys<'a> {
    /// In `k` and `v`, from which each thread packs the head that it works on.
    Given([Heads<'a>; 2]),
    /// Packed already: for each sequence, each key head.
    Packed(&'a [&'a [Memory]]),
}

/// The rows of the result, which has `shape`, are the sequences' queries in order.
///
/// Panics unless the operands have the sequences' tokens and the call's heads.
pub(crate) fn attend(
    cx: &Context,
    call: &Call,
    keys: Keys,
    sequences: &[Sequence],
    shape: &[usize],
) -> Result<Array<f32>> {
    let (op, heads) = (call.op, call.key_heads * call.group);
    let per_task = if call.integer {
        integer::ROWS
    } else {
        (float::ROWS / call.group).max(1)
    };
    let fill = &mut |out: &Grid| {
        // The tasks and the rows up to the end of each sequence.
        let (mut ends, mut end, mut pairs, mut longest) =
            (reserved(op, sequences.len())?, (0, 0), 0usize, 0);
        for Sequence { queries, keys, .. } in sequences {
            end = (
                end.0 + call.key_heads * queries.len().div_ceil(per_task),
                end.1 + queries.len(),
            );
            // Reading a key takes as long as some products with it.
            (pairs, longest) = (
                pairs.saturating_add((queries.len() + 1).saturating_mul(keys.len())),
                keys.len().max(longest),
            );
            ends.push(end);
        }
        let width = heads * call.value_depth;
        assert!(shape.last() == Some(&width) && shape.iter().product::<usize>() == end.1 * width);
        let work = pairs.saturating_mul(heads * (call.q.depth() + call.value_depth));
        cx.try_share(
            cx.workers_for(work >> u32::from(call.integer)),
            end.0,
            &|tasks| {
                let (mut floats, mut integers) =
                    (float::Scratch::default(), integer::Scratch::default());
                let (mut own, mut held, mut upcoming) = (None, None, Upcoming::default());
                for task in tasks {
                    let number = ends.partition_point(|end| end.0 <= task);
                    let (sequence, end) = (&sequences[number], ends[number]);
                    let (len, parts) = (
                        sequence.queries.len(),
                        sequence.queries.len().div_ceil(per_task),
                    );
                    let place = task - (end.0 - call.key_heads * parts);
                    let (key_head, first) = (place / parts, place % parts * per_task);
                    let memory = match keys {
                        Keys::Packed(all) => &all[number][key_head],
                        Keys::Given(operands) => {
                            let own = match &mut own {
                                Some(own) => own,
                                None => own.insert(Memory::new(call, longest)?),
                            };
                            if held.replace((number, key_head)) != Some((number, key_head)) {
                                own.pack(cx, operands, sequence, key_head);
                                let [k, v] = operands.map(|x| {
                                    x.from(sequence.batch, key_head + 1, sequence.keys.start)
                                });
                                let (q, tokens) = (
                                    call.q.from(
                                        sequence.batch,
                                        (key_head + 1) * call.group,
                                        sequence.queries.start,
                                    ),
                                    sequence.keys.len(),
                                );
                                upcoming = Upcoming::new(
                                    [k, v, q],
                                    tokens,
                                    parts * tokens.div_ceil(integer::KEYS),
                                );
                            }
                            own
                        }
                    };
                    let task = Task {
                        call,
                        sequence,
                        key_head,
                        queries: first..len.min(first + per_task),
                    };
                    let corner = [end.1 - len + first, key_head * call.group];
                    // SAFETY: by the assertion, the tasks partition `out`.
                    let out = &mut unsafe {
                        Results::new(
                            out,
                            corner,
                            [task.queries.len(), call.group, call.value_depth],
                        )
                    };
                    match memory {
                        Memory::Float(memory) => floats.attend(cx.level(), &task, memory, out)?,
                        Memory::Integer(memory) => {
                            integers.attend(cx, &task, memory, &mut upcoming, out)?
                        }
                    }
                }
                Ok(())
            },
        )
    };
    // SAFETY: the tasks cover every token and head, and each writes all of its rows.
    Array::collect(|out| unsafe {
        Grid::write(out, op, (shape, Order::RowMajor), shape.len() - 1, fill)
    })
}
