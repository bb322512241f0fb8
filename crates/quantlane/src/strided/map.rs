//! Runs an [`Elementwise`] kernel over operands of any layout.
//!
//! An operand that is not a plain run is copied, one tile at a time, to a stage on the stack. So
//! every layout gets the vector kernel, and nothing is allocated.

use std::mem::MaybeUninit;

use fearless_simd::Simd;

use super::operand::{Address, Io, Operand, Output, Source};
use super::plan::{
    Addresses, Axis, OPERANDS, Plan, STAGE_BYTES, Stage, TILE_BYTES, Tiles, for_each_position,
};
use super::plane::copy_tile;
use crate::arch::{Arch, Native};
use crate::context::Context;
use crate::error::Result;
use crate::layout::{Order, PerAxis};
use crate::simd::{BLOCK, Block, Elementwise, Level, dispatch};

/// Writes `kernel(a, b)` to `out`. Panics unless both broadcast to the result's shape.
pub(crate) fn zip<K: Elementwise>(
    cx: &Context,
    op: &'static str,
    result: (&[usize], Order),
    [a, b]: [Source; 2],
    kernel: K,
    out: &mut dyn Output,
) -> Result<()> {
    // SAFETY: `apply` writes all of the sink and reads none of it. The sources keep their
    // guarantees for the call, and cannot alias an exclusive sink.
    unsafe {
        out.write(op, result, |out| {
            apply(cx, kernel, &[out.raw, a.raw, b.raw])
        })
    }
}

impl Io<'_, '_> {
    /// Writes `kernel(x)`.
    pub(crate) fn map<K: Elementwise<B = ()>>(
        self,
        cx: &Context,
        op: &'static str,
        order: Order,
        kernel: K,
    ) -> Result<()> {
        let shape = &self.layout().shape;
        match self {
            // SAFETY: as in `zip`.
            Self::Apart(x, out) => unsafe {
                out.write(op, (shape, order), |out| {
                    apply(cx, kernel, &[out.raw, x.raw])
                })
            },
            Self::InPlace(x) => {
                // SAFETY: this sink is initialized, and the input is exactly the output.
                unsafe { apply(cx, kernel, &[x.raw, x.raw]) };
                Ok(())
            }
        }
    }

    /// Writes `kernel(x, b)`. Panics unless `b` broadcasts to the shape of `x`.
    pub(crate) fn zip<K: Elementwise>(
        self,
        cx: &Context,
        op: &'static str,
        order: Order,
        b: Source,
        kernel: K,
    ) -> Result<()> {
        match self {
            Self::Apart(x, out) => zip(cx, op, (x.shape(), order), [x, b], kernel, out),
            Self::InPlace(x) => {
                // SAFETY: as in `map`, and a source cannot alias an exclusive sink.
                unsafe { apply(cx, kernel, &[x.raw, x.raw, b.raw]) };
                Ok(())
            }
        }
    }
}

/// Applies a kernel to `len` consecutive elements from each address, and again for each further row.
type Run<'a> = &'a (dyn Fn(Addresses, usize, &Axis) + Sync);

/// # Safety
/// The first operand must have a sink's guarantees. Each other one must have a source's, or be the
/// first again and initialized.
unsafe fn apply<K: Elementwise>(cx: &Context, kernel: K, operands: &[Operand]) {
    let sizes = [size_of::<K::Out>(), size_of::<K::A>(), size_of::<K::B>()];
    // Any bits are a valid element, and elements of one size have one alignment.
    assert!((0..OPERANDS).all(|i| operands.get(i).map_or(0, |operand| operand.size) == sizes[i]));
    let level = cx.level();
    // SAFETY: `walk` passes runs that lie in the operands or in stages, whose element sizes are the
    // kernel's. An input's run is the output's or is apart from it.
    let run = |at, len, rows: &Axis| unsafe { run_on(level, kernel, at, len, rows) };
    // SAFETY: the caller's contract is `walk`'s.
    unsafe { walk(cx, operands, &run) }
}

/// The loop over rows is in here, since a call and the kernel's constants cost as much as a short row.
///
/// # Safety
/// As [`run`], for each row.
#[inline(never)]
pub(super) unsafe fn run_on<K: Elementwise>(
    level: Level,
    kernel: K,
    at: Addresses,
    len: usize,
    rows: &Axis,
) {
    let rows = *rows;
    dispatch!(level, simd => for row in 0..rows.len {
        // SAFETY: the caller's contract.
        unsafe { run((level, simd), kernel, rows.advance(at, row), len) }
    });
}

/// # Safety
/// The addresses must start `len` aligned elements of the kernel's types, the inputs' initialized.
/// An input may be the output, but may not otherwise overlap it.
#[inline(always)]
unsafe fn run<S: Simd, K: Elementwise>(
    (level, simd): (Level, S),
    kernel: K,
    [out, a, b]: Addresses,
    len: usize,
) {
    let routine = kernel.routine();
    let (mut a, mut b) = (a.0.cast::<K::A>(), b.0.cast::<K::B>());
    let out = out.0.cast::<K::Out>();
    if size_of::<K::B>() == 0 {
        b = std::ptr::dangling_mut();
    }
    let mut padded = MaybeUninit::<(Block<K::A>, Block<K::B>)>::uninit();

    // SAFETY: a short run is read from its padded copy, and only `len` results are stored. In a
    // longer one, no block starts after `len - BLOCK`. Each borrow of the inputs ends before the
    // next store, and an edge is read only if it was written.
    unsafe {
        if len < BLOCK {
            let (short_a, short_b) = padded.write(std::mem::zeroed());
            short_a.as_mut_ptr().copy_from_nonoverlapping(a, len);
            short_b.as_mut_ptr().copy_from_nonoverlapping(b, len);
            (a, b) = (short_a.as_mut_ptr(), short_b.as_mut_ptr());
        }
        // The last block overlaps its neighbour. It is computed first and stored last, so that in
        // place it sees only the original input.
        let last = len.saturating_sub(BLOCK);
        // So does the first, which lets the rest store whole cache lines.
        let first = if len > 4 * BLOCK {
            out.align_offset(64).min(BLOCK)
        } else {
            0
        };
        let mut edges = MaybeUninit::<[Block<K::Out>; 2]>::uninit();
        let tail = edges.as_mut_ptr().cast::<K::Out>();
        let head = tail.add(BLOCK);
        // One loop serves all three, so that the kernel is compiled once.
        let parts = [
            (last, last + 1, tail),
            (0, first.min(1), head),
            (first, last, out.add(first)),
        ];
        for (mut at, end, mut to) in parts {
            while at < end {
                let runs = [to.cast(), a.add(at).cast(), b.add(at).cast()];
                if !routine.is_some_and(|routine| Native::run_routine(level, routine, runs, BLOCK))
                {
                    let block = kernel.apply(simd, &*a.add(at).cast(), &*b.add(at).cast());
                    to.cast::<Block<K::Out>>().write(block);
                }
                (at, to) = (at + BLOCK, to.add(BLOCK));
            }
        }
        if len < BLOCK {
            return out.copy_from_nonoverlapping(tail, len);
        }
        if first > 0 {
            out.copy_from_nonoverlapping(head, BLOCK);
        }
        out.add(last).copy_from_nonoverlapping(tail, BLOCK);
    }
}

/// # Safety
/// As [`apply`].
unsafe fn walk(cx: &Context, operands: &[Operand], run: Run) {
    /// Shorter runs cost more in calls than staging does in copies.
    const MIN_RUN: usize = BLOCK;

    let out = operands[0].layout;
    let len = out.len();
    if len == 0 {
        return;
    }
    let plain = |x: &Operand| x.layout.is_run_like(out);
    if len * operands[0].size <= TILE_BYTES && operands.iter().all(plain) {
        let origin = |i| {
            operands
                .get(i)
                .map_or(Address::NULL, |operand: &Operand| operand.origin())
        };
        return run(std::array::from_fn(origin), len, &Axis::ONCE);
    }
    for input in &operands[1..] {
        let mut lens = input.layout.shape.iter().rev().zip(out.shape.iter().rev());
        assert!(input.layout.rank() <= out.rank() && lens.all(|(a, b)| a == b || *a == 1));
    }

    let plan = Plan::new(operands);
    let rank = plan.axes.len();
    let inner = rank.saturating_sub(1);
    if plan
        .axes
        .last()
        .is_none_or(|axis| axis.len >= MIN_RUN || rank == 1)
        && (0..OPERANDS).all(|operand| plan.is_dense_from(inner, operand))
    {
        return plan.share(cx, &plan.tile(TILE_BYTES), &|tiles| {
            tiles.for_each(|(axes, at)| run_tile(&axes, inner, at, run));
        });
    }

    // A run spans the tile's axes from `first` inwards.
    let tile = plan.tile(STAGE_BYTES);
    let long = |&first: &usize| tile[first..].iter().product::<usize>() >= MIN_RUN;
    let first = (0..rank).rev().find(long).unwrap_or(0);
    let whole = (first + 1..rank).all(|axis| tile[axis] == plan.axes[axis].len);
    let staged = std::array::from_fn(|operand| {
        plan.sizes[operand] > 0 && !(whole && plan.is_dense_from(first, operand))
    });
    plan.share(cx, &tile, &|tiles| {
        // SAFETY: the tiles partition the output, were cut to fit a stage, and each operand that
        // is not staged is dense from `first` inwards.
        unsafe { run_staged(cx.level(), tiles, plan.sizes, staged, first, run) }
    });
}

fn run_tile(axes: &[Axis], first: usize, at: Addresses, run: Run) {
    let len = axes[first..].iter().map(|axis| axis.len).product();
    let (rows, outer) = axes[..first].split_last().unwrap_or((&Axis::ONCE, &[]));
    for_each_position(outer, at, &mut |at| run(at, len, rows));
}

/// # Safety
/// The tiles must be valid for `run` once the `staged` operands are dense, must each fit a stage,
/// and must be this thread's alone to write.
unsafe fn run_staged(
    level: Level,
    tiles: Tiles,
    sizes: [usize; OPERANDS],
    staged: [bool; OPERANDS],
    first: usize,
    run: Run,
) {
    let mut stages = [Stage::uninit(), Stage::uninit(), Stage::uninit()];
    let stages = stages.each_mut().map(Stage::address);
    let mut previous = (PerAxis::new(), [Address::NULL; OPERANDS]);
    for (axes, at) in tiles {
        let (mut dense, mut start) = (PerAxis::from_slice(&axes), at);
        for operand in (0..OPERANDS).filter(|&operand| staged[operand]) {
            start[operand] = stages[operand];
            let mut step = sizes[operand] as isize;
            for axis in dense.iter_mut().rev() {
                axis.steps[operand] = step;
                step *= axis.len as isize;
            }
        }
        let between = |operand: usize, to: &[Axis], from: &[Axis]| -> PerAxis<Axis> {
            let pair = |(to, from): (&Axis, &Axis)| Axis {
                len: to.len,
                steps: [to.steps[operand], from.steps[operand], 0],
            };
            to.iter().zip(from).map(pair).collect()
        };
        for input in (1..OPERANDS).filter(|&input| staged[input]) {
            // A broadcast operand often has the same part in tile after tile.
            if at[input] != previous.1[input] || axes != previous.0 {
                let loops = between(input, &dense, &axes);
                // SAFETY: this is the input's part of the tile, and the stage has room for it.
                unsafe { copy_tile(level, sizes[input], &loops, stages[input], at[input]) };
            }
        }
        run_tile(&dense, first, start, run);
        if staged[0] {
            // SAFETY: `run` has just filled the stage with the output's part of the tile.
            unsafe {
                copy_tile(
                    level,
                    sizes[0],
                    &between(0, &axes, &dense),
                    at[0],
                    stages[0],
                )
            };
        }
        previous = (axes, at);
    }
}
