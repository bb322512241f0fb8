//! Applies a validated scatter.
//!
//! Work is split by destination, never by update, so each slice sees its updates in index order
//! whatever the number of threads.

use std::cell::Cell;

use super::combine::{Action, Hits, Original, add, overwrite};
use super::copy::copy_raw;
use super::indices::Indices;
use super::operand::{Io, Operand, Source};
use super::plan::{Axis, Plan, TILE_BYTES, for_each_position};
use super::reduce::{MAX, MIN, MUL, reduce};
use crate::context::Context;
use crate::error::Result;
use crate::layout::Order;
use crate::simd::Level;

/// What becomes of a slice that [`scatter`](crate::scatter) hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScatterMode {
    /// It becomes its last update.
    Overwrite,
    /// It becomes its value plus its updates, added in index order.
    Add,
    /// It becomes zero plus its updates, added in index order.
    ZeroThenAdd,
    /// It becomes the least of its value and its updates, or NaN if any of them is. Of two zeros the
    /// earlier stays.
    Min,
    /// The same, with the greatest.
    Max,
    /// It becomes its value times its updates, multiplied in index order.
    Mul,
}

/// Panics unless `updates` is `x`'s type and shape, with one slice along `dim` for each index.
pub(crate) fn scatter(
    cx: &Context,
    io: Io,
    dim: usize,
    indices: &Indices,
    updates: Source,
    mode: ScatterMode,
) -> Result<()> {
    let shape = &io.layout().shape;
    let fits = |(axis, &len)| {
        len == if axis == dim {
            indices.count()
        } else {
            shape[axis]
        }
    };
    assert!(updates.shape().len() == shape.len() && updates.shape().iter().enumerate().all(fits));
    assert_eq!(io.dtype(), updates.dtype());
    let scatter = Scatter {
        dim,
        indices,
        updates,
        mode,
        level: cx.level(),
    };
    match io {
        Io::Apart(x, out) => {
            assert_eq!(x.dtype(), out.dtype());
            // SAFETY: `run` copies `x` over each part of the sink before it reads that part.
            unsafe {
                out.write("scatter", (shape, Order::RowMajor), |out| {
                    scatter.run(cx, Some(x.raw), out.raw)
                })
            }
        }
        Io::InPlace(x) => {
            if !shape.contains(&0) {
                // SAFETY: this sink is initialized.
                unsafe { scatter.run(cx, None, x.raw) };
            }
            Ok(())
        }
    }
}

/// The bytes of a slice that is long enough to hide the cost of its index.
const LONG_SLICE: usize = 256;

/// The most slices whose first updates one part keeps track of.
const MAX_FUSED: usize = 2048;

struct Scatter<'a> {
    dim: usize,
    indices: &'a Indices<'a>,
    updates: Source<'a>,
    mode: ScatterMode,
    level: Level,
}

impl Scatter<'_> {
    /// # Safety
    /// `out` must be a sink of the checked shape and type, and not empty. It must be initialized,
    /// unless `x` is a source like it to start from.
    unsafe fn run(&self, cx: &Context, x: Option<Operand>, out: Operand) {
        let (dim, updates, layout) = (self.dim, self.updates.raw, out.layout);
        let bytes = layout.len() * out.size;
        let copied = if x.is_some() { bytes } else { 0 };
        let workers = cx.workers_for(
            copied
                .saturating_add(updates.layout.len())
                .saturating_mul(2),
        );

        // Parts are cut along the outermost axis. Small ones are updated while their copy is still
        // in the cache.
        let long = (0..layout.rank()).filter(|&axis| layout.shape[axis] > 1);
        let axis = long
            .max_by_key(|&axis| layout.strides[axis].abs())
            .unwrap_or(dim);
        let len = layout.shape[axis];
        let mut parts = if workers > 1 { 4 * workers } else { 1 };
        // Long slices that are runs need no copy: a slice's first update reads it from `x`.
        let slice = bytes / len;
        let fused = axis == dim
            && len > 1
            && slice >= LONG_SLICE
            && updates.layout.is_row_major()
            && layout.is_row_major();
        let fused = fused
            && x.is_some_and(|x| x.layout.is_row_major())
            && len / MAX_FUSED < slice / LONG_SLICE;
        parts = parts.max(if fused {
            len.div_ceil(MAX_FUSED)
        } else {
            copied / TILE_BYTES
        });
        if axis == dim && parts > 1 {
            // Then every part reads every index, which only long slices repay; and it would stage
            // every update, which nothing repays.
            let (.., staged) = self.loops(out, updates);
            parts = if staged {
                1
            } else {
                parts.min(slice / LONG_SLICE)
            };
        }
        let run =
            |cx: &Context, x: Option<Operand>, out: Operand, updates: Operand, start: usize| {
                // SAFETY: the callers below pass this function's operands, or like parts of them.
                unsafe {
                    match x {
                        Some(x) if fused => return self.apply_from(x, out, updates, start),
                        Some(x) => copy_raw(cx, out, x),
                        None => {}
                    }
                    self.apply(out, updates, start, None);
                }
            };
        if parts.min(len) <= 1 {
            return run(cx, x, out, updates, 0);
        }

        let (per_part, alone) = (len.div_ceil(parts), cx.alone());
        cx.share(workers, len.div_ceil(per_part), &|tasks| {
            for start in tasks.map(|task| task * per_part) {
                let part = |x: Operand| x.layout.narrow(axis, start, per_part.min(len - start));
                // The parts are disjoint, and each goes to one thread. Every operand is narrowed
                // alike, except that along `dim` it is `apply` that skips the other updates.
                let (of_out, of_x) = (part(out), x.map(part));
                let (x, out) = (
                    x.zip(of_x.as_ref()).map(|(x, part)| x.with(part)),
                    out.with(&of_out),
                );
                if axis == dim {
                    run(&alone, x, out, updates, start);
                } else {
                    run(&alone, x, out, updates.with(&part(updates)), 0);
                }
            }
        });
    }

    /// The loops over one slice: the outer ones, the run of the output inside them, and whether
    /// the updates need staging to be a run too.
    #[inline(always)]
    fn loops(&self, out: Operand, updates: Operand) -> (Plan, Axis, bool) {
        let others = (0..out.layout.rank()).filter(|&axis| axis != self.dim);
        let mut plan = Plan::over(&[out, updates], others);
        plan.collapse();
        let size = out.size as isize;
        match plan.axes.last().copied() {
            Some(run) if run.steps[0] == size => {
                plan.axes.pop();
                (plan, run, run.steps[1] != size)
            }
            _ => (plan, Axis::ONCE, false),
        }
    }

    /// [`apply`](Self::apply) to a copy of `x`, without copying the slices that are hit.
    ///
    /// # Safety
    /// As `apply`, but `out` may be uninitialized. `x` must be a source of its shape. All three must
    /// be row-major, with `dim` their first long axis.
    unsafe fn apply_from(&self, x: Operand, out: Operand, updates: Operand, start: usize) {
        let (len, mut written) = (out.layout.shape[self.dim], [false; MAX_FUSED]);
        let written = Cell::from_mut(&mut written[..len]).as_slice_of_cells();
        let (origin, bytes) = (x.origin(), out.layout.len() / len * out.size);
        // SAFETY: the slices are runs of `bytes`, one after another, in both `x` and `out`.
        unsafe {
            self.apply(out, updates, start, Some(Original { origin, written }));
            for slice in (0..len).filter(|&slice| !written[slice].get()) {
                out.origin()
                    .0
                    .add(slice * bytes)
                    .copy_from_nonoverlapping(origin.0.add(slice * bytes), bytes);
            }
        }
    }

    /// Applies the updates of the slices that `out` holds, the first of which is number `start`.
    ///
    /// # Safety
    /// `out` must be an initialized sink, and `updates` a source of its shape apart from `dim`.
    unsafe fn apply(
        &self,
        out: Operand,
        updates: Operand,
        start: usize,
        original: Option<Original>,
    ) {
        if self.indices.count() == 0 {
            return;
        }
        let (mut plan, run, staged) = self.loops(out, updates);
        let slices = Axis {
            len: out.layout.shape[self.dim],
            steps: [out.step(self.dim), updates.step(self.dim), 0],
        };
        let repeat = if staged { None } else { plan.axes.pop() }.unwrap_or(Axis::ONCE);
        let pass = |action: Action, staged: bool| {
            self.indices.for_each_chunk(|first, hits| {
                for_each_position(&plan.axes, plan.origin, &mut |[to, from, _]| {
                    let from = from.step(first, slices.steps[1]);
                    let rows = Hits {
                        to,
                        from,
                        slices,
                        start,
                        hits,
                        repeat,
                        len: run.len,
                        original,
                    };
                    // SAFETY: these are the loops of `out` and `updates`, one chunk at a time.
                    unsafe {
                        if staged {
                            rows.staged(self.level, action, out.size, run.steps[1]);
                        } else {
                            action(self.level, &rows);
                        }
                    }
                });
            });
        };
        let dtype = self.updates.dtype();
        match self.mode {
            ScatterMode::Overwrite => pass(overwrite::<false>(dtype), staged),
            ScatterMode::Add => pass(add(dtype), staged),
            ScatterMode::ZeroThenAdd => {
                pass(overwrite::<true>(dtype), false);
                pass(add(dtype), staged);
            }
            ScatterMode::Min => pass(reduce::<MIN>(dtype), staged),
            ScatterMode::Max => pass(reduce::<MAX>(dtype), staged),
            ScatterMode::Mul => pass(reduce::<MUL>(dtype), staged),
        }
    }
}
