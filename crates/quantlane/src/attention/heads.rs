//! The rows that attention reads and writes: one for each head of each token.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use fearless_simd::prelude::*;

use crate::arch::{Arch, Native};
use crate::simd::{Floats, LANES, across};
use crate::strided::Grid;
use crate::view::View;

/// A unit of floats, in memory.
pub(super) type Lanes = [f32; LANES];

/// An operand, as `[batch, heads, tokens, depth]`.
#[derive(Clone, Copy)]
pub(crate) struct Heads<'a> {
    /// Every index within the shape is an element of the view.
    first: *const f32,
    shape: [usize; 4],
    strides: [isize; 4],
    view: PhantomData<&'a [f32]>,
}

// SAFETY: it is a shared borrow of floats.
unsafe impl Sync for Heads<'_> {}

impl<'a> Heads<'a> {
    /// `x` has those four axes, or else is `[batch, tokens, heads * depth]` or the same with no batch.
    pub(crate) fn new(x: &View<'a, f32>, heads: usize) -> Self {
        let (data, layout) = x.parts();
        assert!(layout.rank() <= 4);
        let axis = |back: usize| match layout.rank().checked_sub(back) {
            Some(i) if layout.shape[i] != 1 => (layout.shape[i], layout.strides[i]),
            _ => (1, 0),
        };
        let axes = match [4, 3, 2, 1].map(axis) {
            all if layout.rank() == 4 => all,
            [_, batch, tokens, (width, step)] => [
                batch,
                (heads, step.wrapping_mul((width / heads) as isize)),
                tokens,
                (width / heads, step),
            ],
        };
        Self {
            first: data.as_ptr().wrapping_add(layout.offset),
            shape: axes.map(|axis| axis.0),
            strides: axes.map(|axis| axis.1),
            view: PhantomData,
        }
    }

    pub(crate) fn shape(&self) -> [usize; 4] {
        self.shape
    }

    pub(crate) fn depth(&self) -> usize {
        self.shape[3]
    }

    /// The same, from this entry of the batch, head and token on. A batch of one serves every entry.
    #[inline(always)]
    pub(crate) fn from(&self, batch: usize, head: usize, token: usize) -> Self {
        let mut rest = *self;
        for (axis, skipped) in [if self.shape[0] == 1 { 0 } else { batch }, head, token]
            .into_iter()
            .enumerate()
        {
            rest.first = rest
                .first
                .wrapping_offset((skipped as isize).wrapping_mul(self.strides[axis]));
            rest.shape[axis] = self.shape[axis].saturating_sub(skipped);
        }
        rest
    }

    /// The rows of these tokens and heads in the first entry, which must exist.
    #[inline(always)]
    pub(super) fn rows<const N: usize>(&self, places: [[usize; 2]; N]) -> Rows<'a, N> {
        let (mut starts, mut fits) = ([self.first; N], self.shape[0] > 0);
        for (start, [token, head]) in starts.iter_mut().zip(places) {
            *start = start.wrapping_offset(
                (head as isize)
                    .wrapping_mul(self.strides[1])
                    .wrapping_add((token as isize).wrapping_mul(self.strides[2])),
            );
            fits &= (head < self.shape[1]) & (token < self.shape[2]);
        }
        assert!(fits);
        Rows {
            starts,
            depth: self.depth(),
            step: self.strides[3],
            view: PhantomData,
        }
    }

    /// The rows for that `unit` of a memory, if its `tokens` are the first head's from 0 on. The other lanes repeat one
    /// of those.
    #[inline(always)]
    pub(super) fn tokens(&self, unit: usize, tokens: &Range<usize>) -> Rows<'a, LANES> {
        let mut places = [[0; 2]; LANES];
        for (lane, place) in places.iter_mut().enumerate() {
            place[0] = (unit * LANES + lane).max(tokens.start).min(tokens.end - 1) - tokens.start;
        }
        self.rows(places)
    }
}

/// Some rows of an operand.
pub(super) struct Rows<'a, const N: usize> {
    /// Each has `depth` elements of the view, `step` apart.
    starts: [*const f32; N],
    depth: usize,
    step: isize,
    view: PhantomData<&'a [f32]>,
}

impl<const N: usize> Rows<'_, N> {
    /// That `unit` of each, with zeros past the depth.
    #[inline(always)]
    pub(super) fn unit<S: Simd>(&self, simd: S, unit: usize) -> [Floats<S>; N] {
        let mut rows = [Floats::splat(simd, 0.0); N];
        if self.step == 1 && unit < self.depth / LANES {
            // SAFETY: the unit is within each row.
            across!(i < N => rows[i] = Floats::load_array(simd, unsafe { self.starts[i].cast::<Lanes>().add(unit).read_unaligned() }));
        } else {
            let gathered = self.gather(unit);
            across!(i < N => rows[i] = Floats::load_array_ref(simd, &gathered[i]));
        }
        rows
    }

    #[inline(never)]
    fn gather(&self, unit: usize) -> [Lanes; N] {
        let mut rows = [[0.0; LANES]; N];
        for (row, start) in rows.iter_mut().zip(self.starts) {
            for (lane, column) in row.iter_mut().zip(unit * LANES..self.depth) {
                // SAFETY: the column is within the row.
                *lane = unsafe { *start.offset(column as isize * self.step) };
            }
        }
        rows
    }
}

/// Rows that the next key head will need. Each is a few lines of a long row, which no hardware prefetcher would follow.
#[derive(Default)]
pub(super) struct Upcoming {
    /// For the keys, the values and the queries: the next row, the bytes to the one after, and those of each.
    rows: [(usize, isize, usize); 3],
    left: usize,
    /// The rows of each that one call asks for.
    pace: usize,
}

impl Upcoming {
    /// The first `tokens` of each operand, spread over so many `calls`.
    pub(super) fn new(operands: [Heads; 3], tokens: usize, calls: usize) -> Self {
        let size = size_of::<f32>();
        let rows = operands.map(|x| {
            (
                x.first.addr(),
                x.strides[2].wrapping_mul(size as isize),
                x.depth().min(256) * size,
            )
        });
        Self {
            rows,
            left: tokens,
            pace: tokens.div_ceil(calls.max(1)).min(2 * LANES),
        }
    }

    #[inline(always)]
    pub(super) fn prefetch(&mut self) {
        let count = self.pace.min(self.left);
        self.left -= count;
        for (row, step, len) in &mut self.rows {
            for _ in 0..count {
                // Its first line may be the last of this head's row, and is then at hand.
                (0..len.div_ceil(64)).for_each(|line| {
                    Native::prefetch_l2(std::ptr::without_provenance(
                        row.wrapping_add(64 * line + 63),
                    ))
                });
                *row = row.wrapping_add_signed(*step);
            }
        }
    }
}

/// The results of one task: some queries, in a group of neighbouring heads.
pub(super) struct Results<'a> {
    first: *mut MaybeUninit<f32>,
    /// The floats from each query to the next.
    step: isize,
    /// The queries, the heads and the depth.
    shape: [usize; 3],
    grid: PhantomData<&'a Grid<'a>>,
}

impl<'a> Results<'a> {
    /// # Safety
    /// `out` must be f32, for writing, and have `shape` from that `row` and `head` on. Nothing else may touch those
    /// elements meanwhile.
    pub(super) unsafe fn new(out: &'a Grid, [row, head]: [usize; 2], shape: [usize; 3]) -> Self {
        let step = out.row_step().expect("the result is row-major") / size_of::<f32>() as isize;
        Self {
            first: out.at(row, head * shape[2]).cast(),
            step,
            shape,
            grid: PhantomData,
        }
    }

    /// A row, to be written.
    #[inline(always)]
    pub(super) fn row(&mut self, [query, head]: [usize; 2]) -> &mut [MaybeUninit<f32>] {
        let [queries, heads, depth] = self.shape;
        assert!(query < queries && head < heads);
        // SAFETY: the row is among the task's own elements.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.first
                    .offset(query as isize * self.step)
                    .add(head * depth),
                depth,
            )
        }
    }
}

/// Writes all of the `$row`, with `$value` for each `$unit` of it.
macro_rules! write_row {
    ($row:expr, |$unit:ident| $value:expr) => {{
        let (whole, rest) = $row.as_chunks_mut::<{ $crate::simd::LANES }>();
        for ($unit, to) in whole.iter_mut().enumerate() {
            to.write_copy_of_slice(&$value.to_array());
        }
        if let ($unit, len @ 1..) = (whole.len(), rest.len()) {
            rest.write_copy_of_slice(&$value.to_array()[..len]);
        }
    }};
}
pub(super) use write_row;
