//! Collapses the operands' axes together, and cuts what is left into tiles.

use std::mem::MaybeUninit;

use super::operand::{Address, Operand};
use crate::context::Context;
use crate::layout::PerAxis;

/// The most operands in a walk. The output is number 0.
pub(super) const OPERANDS: usize = 3;

/// One address in each operand.
pub(super) type Addresses = [Address; OPERANDS];

/// The size of a [`Stage`]. A tile's worth of every operand should fit the L1 cache.
pub(super) const STAGE_BYTES: usize = 16 << 10;

/// The size of a tile that needs no stage: enough to hide its set-up, and few enough to share out.
pub(super) const TILE_BYTES: usize = 128 << 10;

/// Room on the stack for one operand's part of a tile.
#[repr(align(64))]
pub(super) struct Stage {
    _bytes: [u8; STAGE_BYTES],
}

impl Stage {
    #[inline(always)]
    pub(super) fn uninit() -> MaybeUninit<Self> {
        MaybeUninit::uninit()
    }

    #[inline(always)]
    pub(super) fn address(stage: &mut MaybeUninit<Self>) -> Address {
        Address(stage.as_mut_ptr().cast())
    }
}

/// One loop: its length, and how many bytes it moves each operand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Axis {
    pub(super) len: usize,
    pub(super) steps: [isize; OPERANDS],
}

impl Axis {
    /// A loop that runs once.
    pub(super) const ONCE: Self = Self {
        len: 1,
        steps: [0; OPERANDS],
    };

    #[inline(always)]
    pub(super) fn advance(&self, at: Addresses, count: usize) -> Addresses {
        std::array::from_fn(|operand| at[operand].step(count, self.steps[operand]))
    }
}

/// Calls `visit` at each position of the nested loops `axes`.
pub(super) fn for_each_position(axes: &[Axis], at: Addresses, visit: &mut impl FnMut(Addresses)) {
    match axes {
        [] => visit(at),
        [axis] => (0..axis.len).for_each(|i| visit(axis.advance(at, i))),
        [axis, inner @ ..] => {
            (0..axis.len).for_each(|i| for_each_position(inner, axis.advance(at, i), visit));
        }
    }
}

/// The fewest loops that visit every element, in the order of the output's memory.
pub(super) struct Plan {
    /// Outermost first. None has length 1, and the output's steps are positive.
    pub(super) axes: PerAxis<Axis>,
    pub(super) origin: Addresses,
    /// Each operand's element size, or 0 if it is absent.
    pub(super) sizes: [usize; OPERANDS],
}

impl Plan {
    /// Plans a walk over `operands[0]`, which is not empty, and the rest broadcast to its shape.
    #[inline]
    pub(super) fn new(operands: &[Operand]) -> Self {
        let mut plan = Self::over(operands, 0..operands[0].layout.rank());
        plan.collapse();
        plan
    }

    /// One loop for each of `axes` of the operands. Add any others, then [`collapse`](Self::collapse).
    #[inline(always)]
    pub(super) fn over(operands: &[Operand], axes: impl Iterator<Item = usize>) -> Self {
        let mut plan = Self {
            axes: PerAxis::new(),
            origin: [Address::NULL; OPERANDS],
            sizes: [0; OPERANDS],
        };
        for (i, operand) in operands.iter().enumerate() {
            (plan.origin[i], plan.sizes[i]) = (operand.origin(), operand.size);
        }
        let shape = &operands[0].layout.shape[..];
        for axis in axes {
            let mut steps = [0; OPERANDS];
            for (step, operand) in steps.iter_mut().zip(operands) {
                *step = operand.layout.broadcast_stride(axis, shape.len()) * operand.size as isize;
            }
            plan.push(shape[axis], steps);
        }
        plan
    }

    /// Adds a loop of `len` rounds, which is not 0.
    #[inline(always)]
    pub(super) fn push(&mut self, len: usize, steps: [isize; OPERANDS]) {
        if len > 1 {
            let mut axis = Axis { len, steps };
            if steps[0] < 0 {
                self.origin = axis.advance(self.origin, len - 1);
                axis.steps = steps.map(|step| -step);
            }
            self.axes.push(axis);
        }
    }

    /// Orders the loops, and merges those that continue each other in every operand.
    pub(super) fn collapse(&mut self) {
        self.axes.sort_unstable_by_key(|axis| -axis.steps[0]);
        self.axes.dedup_by(|inner, outer| {
            let spans = |i: usize| inner.steps[i].checked_mul(inner.len as isize);
            let merges = (0..OPERANDS).all(|i| spans(i) == Some(outer.steps[i]));
            if merges {
                (outer.len, outer.steps) = (outer.len * inner.len, inner.steps);
            }
            merges
        });
    }

    /// Whether `operand` is one ascending run over the axes from `first` inwards.
    pub(super) fn is_dense_from(&self, first: usize, operand: usize) -> bool {
        let mut expected = self.sizes[operand] as isize;
        self.axes[first..].iter().rev().all(|axis| {
            let dense = axis.steps[operand] == expected;
            expected = expected.saturating_mul(axis.len as isize);
            dense
        })
    }

    /// A tile's length along each axis, such that no operand's part is larger than `bytes`.
    pub(super) fn tile(&self, bytes: usize) -> PerAxis<usize> {
        /// Each operand gets at least a cache line in the direction that it is stored in. For a
        /// transposed one, that makes the tile a block that is read and written in whole lines.
        const LINE: usize = 64;

        let capacity = bytes / self.sizes.iter().fold(1, |max, &size| max.max(size));
        let mut tile: PerAxis<usize> = self.axes.iter().map(|axis| axis.len).collect();
        if self.len() <= capacity {
            return tile;
        }
        tile.fill(1);
        let mut grow = |axis: usize, wanted: usize| {
            let room = capacity / (tile.iter().product::<usize>() / tile[axis]);
            // Whole vectors, where there is room for any.
            let room = if room > 32 { room / 32 * 32 } else { room };
            tile[axis] = tile[axis].max(wanted.min(room).min(self.axes[axis].len));
            tile[axis]
        };
        // An operand that is constant along the innermost axis is hardly read at all.
        let inner = self.axes[self.axes.len() - 1];
        for operand in (0..OPERANDS).filter(|&operand| inner.steps[operand] != 0) {
            let step = |axis: &usize| self.axes[*axis].steps[operand].unsigned_abs();
            let mut nearest: PerAxis<usize> =
                (0..self.axes.len()).filter(|a| step(a) > 0).collect();
            nearest.sort_unstable_by_key(step);
            let mut wanted = LINE / self.sizes[operand];
            for axis in nearest {
                wanted = wanted.div_ceil(grow(axis, wanted.next_multiple_of(wanted.min(16))));
            }
        }
        for axis in (0..self.axes.len()).rev() {
            grow(axis, usize::MAX);
        }
        tile
    }

    /// Shares the tiles among threads. Each calls `worker` once, with the tiles it draws.
    pub(super) fn share(&self, cx: &Context, tile: &[usize], worker: &(dyn Fn(Tiles) + Sync)) {
        let counts = self.axes.iter().zip(tile);
        let count: usize = counts.map(|(axis, &len)| axis.len.div_ceil(len)).product();
        let workers = cx.workers_for(self.len().saturating_mul(self.sizes.iter().sum()));
        // A few tasks a thread even out their speeds, and keep each one's memory in long runs.
        let per_task = count.div_ceil(workers * 8);
        cx.share(workers, count.div_ceil(per_task), &|tasks| {
            let numbers = &mut tasks.flat_map(|task| {
                let first = task * per_task;
                first..count.min(first + per_task)
            });
            worker(Tiles {
                plan: self,
                tile,
                numbers,
            });
        });
    }

    /// The number of elements.
    pub(super) fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }
}

/// The tiles that one thread draws: each one's loops, and where they start.
pub(super) struct Tiles<'a> {
    plan: &'a Plan,
    tile: &'a [usize],
    numbers: &'a mut dyn Iterator<Item = usize>,
}

impl Iterator for Tiles<'_> {
    type Item = (PerAxis<Axis>, Addresses);

    fn next(&mut self) -> Option<Self::Item> {
        let mut number = self.numbers.next()?;
        let (mut axes, mut at) = (PerAxis::from_slice(&self.plan.axes), self.plan.origin);
        for (axis, &len) in axes.iter_mut().zip(self.tile).rev() {
            if len < axis.len {
                let count = axis.len.div_ceil(len);
                let start = number % count * len;
                number /= count;
                at = axis.advance(at, start);
                axis.len = len.min(axis.len - start);
            }
        }
        Some((axes, at))
    }
}
