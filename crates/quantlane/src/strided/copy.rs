//! Copies between layouts.

use super::operand::{Address, Operand, Output, Source};
use super::plan::{Plan, TILE_BYTES};
use super::plane::copy_tile;
use crate::Context;
use crate::error::Result;
use crate::layout::{Layout, Order};

/// Writes `x` to `out`, which has its element type.
pub(crate) fn copy(cx: &Context, op: &'static str, x: Source, out: &mut dyn Output) -> Result<()> {
    assert_eq!(x.dtype(), out.dtype());
    let result = (x.shape(), Order::RowMajor);
    // SAFETY: `copy_raw` writes all of a sink that has the source's shape and element size.
    unsafe { out.write(op, result, &mut |out| copy_raw(cx, out.raw, x.raw)) }
}

/// # Safety
/// `to` must have a sink's guarantees and not be empty. `from` must have a source's, have the same
/// element size, and broadcast to the shape of `to`.
pub(super) unsafe fn copy_raw(cx: &Context, to: Operand, from: Operand) {
    let (plan, level) = (Plan::new(&[to, from]), cx.level());
    if to.layout.len() * to.size <= TILE_BYTES / 8 {
        // SAFETY: the plan's loops reach exactly the operands' elements.
        return unsafe { copy_tile(level, to.size, &plan.axes, plan.origin[0], plan.origin[1]) };
    }
    plan.share(cx, &plan.tile(TILE_BYTES), &|tiles| {
        // SAFETY: the tiles partition those loops, and each goes to one thread.
        tiles.for_each(|(axes, at)| unsafe { copy_tile(level, to.size, &axes, at[0], at[1]) });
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
        assert!(plain.layout.shape[..row] == packed.layout.shape[..row]);
        assert!(packed.layout.shape[row..] == [rows.div_ceil(4), 4 * columns]);

        // Both sides as `[.., count, columns, height]`, from group `first` on.
        let groups = |first: usize, count: usize, height: usize| {
            let plain = plain.layout.clone().narrow(row, 4 * first, count * height);
            let packed = packed.layout.clone().narrow(row, first, count);
            (
                plain.split(row, height).swap(row + 1, row + 2),
                packed.split(row + 1, 4).narrow(row + 2, 0, height),
            )
        };
        let transfer = |(of_plain, of_packed): (Layout, Layout)| {
            let (plain, packed) = (plain.with(&of_plain), packed.with(&of_packed));
            // SAFETY: these are parts of the source and of the sink, with one shape.
            unsafe {
                match direction {
                    Direction::Pack => copy_raw(cx, packed, plain),
                    Direction::Unpack => copy_raw(cx, plain, packed),
                }
            }
        };
        if rows >= 4 {
            transfer(groups(0, rows / 4, 4));
        }
        if rows % 4 > 0 {
            if direction == Direction::Pack {
                let (last, one) = (
                    out.layout.clone().narrow(row, rows / 4, 1),
                    Layout::vector(1),
                );
                let base = Address(std::ptr::from_ref(&0u64).cast_mut().cast());
                let zero = Operand {
                    base,
                    ..out.with(&one)
                };
                // SAFETY: this is part of the sink, and a u64 holds a zero of any element size.
                unsafe { copy_raw(cx, out.with(&last), zero) };
            }
            transfer(groups(rows / 4, 1, rows % 4));
        }
    };
    // SAFETY: the whole groups and the last, partial one cover the sink; nothing reads it.
    unsafe { out.write(op, (shape, Order::RowMajor), &mut |out| fill(out.raw)) }
}
