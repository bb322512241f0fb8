//! Copies between layouts.

use super::operand::{Address, Operand, Output, Source};
use super::plan::{Axis, Plan, TILE_BYTES};
use super::plane::{copy_tile, stream_tile};
use crate::context::Context;
use crate::error::Result;
use crate::layout::{Layout, Order};

/// An output this large, with its input, would take most of a core's share of the last cache.
const STREAM_BYTES: usize = 12 << 20;

/// Writes `x` to `out`, which has its element type.
pub(crate) fn copy(cx: &Context, op: &'static str, x: Source, out: &mut dyn Output) -> Result<()> {
    assert_eq!(x.dtype(), out.dtype());
    let result = (x.shape(), Order::RowMajor);
    // SAFETY: `copy_raw` writes all of a sink that has the source's shape and element size.
    unsafe { out.write(op, result, |out| copy_raw(cx, out.raw, x.raw)) }
}

/// # Safety
/// `to` must have a sink's guarantees and not be empty. `from` must have a source's, have the same
/// element size, and broadcast to the shape of `to`.
pub(super) unsafe fn copy_raw(cx: &Context, to: Operand, from: Operand) {
    let bytes = to.layout.len() * to.size;
    // SAFETY: the run, or else the plan's loops, reach exactly the operands' elements.
    unsafe {
        if bytes <= TILE_BYTES && to.layout.is_row_major() && from.layout.is_run_like(to.layout) {
            to.origin()
                .0
                .copy_from_nonoverlapping(from.origin().0, bytes);
        } else {
            run(cx, &Plan::new(&[to, from]));
        }
    }
}

/// # Safety
/// The loops must reach only elements of a sink in operand 0, and of a source in operand 1.
unsafe fn run(cx: &Context, plan: &Plan) {
    let (level, size) = (cx.level(), plan.sizes[0]);
    if plan.len() * size <= TILE_BYTES / 8 {
        // SAFETY: the caller's contract.
        return unsafe { copy_tile(level, size, &plan.axes, plan.origin[0], plan.origin[1]) };
    }
    let copy_tile = if plan.len() * size < STREAM_BYTES {
        copy_tile
    } else {
        stream_tile
    };
    plan.share(cx, &plan.tile(TILE_BYTES), &|tiles| {
        // SAFETY: the tiles partition the loops, and each goes to one thread.
        tiles.for_each(|(axes, at)| unsafe { copy_tile(level, size, &axes, at[0], at[1]) });
    });
}

/// Which way [`regroup`] goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// From `[.., m, k]` to `[.., ceil(m / 4), 4 * k]`.
    Pack,
    /// The reverse.
    Unpack,
}

/// Interleaves or deinterleaves `x`. Panics unless `shape` is the result's.
pub(crate) fn regroup(
    cx: &Context,
    op: &'static str,
    direction: Direction,
    x: Source,
    shape: &[usize],
    out: &mut dyn Output,
) -> Result<()> {
    assert_eq!(x.dtype(), out.dtype());
    let fill = |out: Operand| {
        let (plain, packed) = match direction {
            Direction::Pack => (x.raw, out),
            Direction::Unpack => (out, x.raw),
        };
        let row = shape.len() - 2;
        let (rows, columns) = (plain.layout.shape[row], plain.layout.shape[row + 1]);
        assert!(
            plain.layout.shape[..row]
                .iter()
                .eq(&packed.layout.shape[..row])
        );
        assert!(packed.layout.shape[row..] == [rows.div_ceil(4), 4 * columns]);

        // Copies `count` groups of `height` rows, from group `first` on.
        let transfer = |first: usize, count: usize, height: usize| {
            let mut plan = Plan::over(&[out, x.raw], 0..row);
            let steps = |plain: isize, packed: isize| match direction {
                Direction::Pack => [packed, plain, 0],
                Direction::Unpack => [plain, packed, 0],
            };
            // This wraps only if there is no second group to step to.
            let steps_by_group = steps(plain.step(row).wrapping_mul(4), packed.step(row));
            let group = Axis {
                len: count,
                steps: steps_by_group,
            };
            plan.origin = group.advance(plan.origin, first);
            plan.push(count, group.steps);
            plan.push(
                columns,
                steps(plain.step(row + 1), packed.step(row + 1).wrapping_mul(4)),
            );
            plan.push(height, steps(plain.step(row), packed.step(row + 1)));
            plan.collapse();
            // SAFETY: by the assertions, both sides have those rows and columns.
            unsafe { run(cx, &plan) }
        };
        if rows >= 4 {
            transfer(0, rows / 4, 4);
        }
        if rows % 4 > 0 {
            if direction == Direction::Pack {
                let (last, one) = (out.layout.narrow(row, rows / 4, 1), Layout::vector(1));
                let base = Address(std::ptr::from_ref(&0u64).cast_mut().cast());
                let zero = Operand {
                    base,
                    ..out.with(&one)
                };
                // SAFETY: this is part of the sink, and a u64 holds a zero of any element size.
                unsafe { copy_raw(cx, out.with(&last), zero) };
            }
            transfer(rows / 4, 1, rows % 4);
        }
    };
    // SAFETY: the whole groups and the last, partial one cover the sink; nothing reads it.
    unsafe { out.write(op, (shape, Order::RowMajor), |out| fill(out.raw)) }
}
