//! One head's keys and values, laid out for the product.

use super::product::Lanes;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::simd::LANES;
use crate::view::View;

#[derive(Default)]
pub(crate) struct Memory {
    /// The length of a key, and the units of a value.
    pub(super) depth: usize,
    pub(super) units: usize,
    /// The tokens that there is room for: whole units of them.
    room: usize,
    /// `[token / LANES][depth][token % LANES]`.
    keys: Buffer<f32>,
    /// `[token][units]`.
    values: Buffer<f32>,
}

impl Memory {
    /// One with room for `tokens`, whose keys and values have these lengths.
    pub(crate) fn new(
        op: &'static str,
        tokens: usize,
        [depth, value_depth]: [usize; 2],
    ) -> Result<Self> {
        let (blocks, units) = (tokens.div_ceil(LANES), value_depth.div_ceil(LANES));
        let keys = Buffer::try_new(op, &[blocks, depth, LANES])?;
        let values = Buffer::try_new(op, &[blocks, LANES, units, LANES])?;
        Ok(Self {
            depth,
            units,
            room: blocks.saturating_mul(LANES),
            keys,
            values,
        })
    }

    /// A copy with room for at least `tokens`.
    pub(crate) fn with_room(&self, op: &'static str, tokens: usize) -> Result<Self> {
        let mut new = Self::new(op, tokens.max(self.room), [self.depth, self.units * LANES])?;
        new.keys[..self.keys.len()].copy_from_slice(&self.keys);
        new.values[..self.values.len()].copy_from_slice(&self.values);
        Ok(new)
    }

    pub(crate) fn room(&self) -> usize {
        self.room
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.keys[..]) + size_of_val(&self.values[..])
    }

    /// Stores that `head` of each of `rows` of `k` and `v`, as the tokens from `first` on.
    pub(crate) fn store(
        &mut self,
        first: usize,
        [k, v]: [&View<f32>; 2],
        rows: std::ops::Range<usize>,
        (head, heads): (usize, usize),
    ) {
        let (depth, value_depth) = (self.depth, v.shape()[1] / heads);
        for (token, row) in (first..).zip(rows) {
            let block = &mut self.keys.as_chunks_mut::<LANES>().0[token / LANES * depth..][..depth];
            let lanes = block.iter_mut().map(|lanes| &mut lanes[token % LANES]);
            read(k, row, head * depth, lanes);
            let value = &mut self.values[token * self.units * LANES..][..value_depth];
            read(v, row, head * value_depth, value.iter_mut());
        }
    }

    pub(super) fn keys(&self) -> &[Lanes] {
        self.keys.as_chunks().0
    }

    pub(super) fn values(&self) -> &[Lanes] {
        self.values.as_chunks().0
    }
}

/// Fills `to` from the matrix `x`, along a `row` from `column` on.
#[inline]
pub(super) fn read<'a>(
    x: &View<f32>,
    row: usize,
    column: usize,
    to: impl ExactSizeIterator<Item = &'a mut f32>,
) {
    let (data, layout) = x.parts();
    let [down, across] = [layout.strides[0], layout.strides[1]];
    let first = (layout.offset).wrapping_add_signed(row as isize * down + column as isize * across);
    if across == 1 && to.len() > 0 {
        let run = &data[first..][..to.len()];
        to.zip(run).for_each(|(to, from)| *to = *from);
    } else {
        (0..)
            .zip(to)
            .for_each(|(i, to)| *to = data[first.wrapping_add_signed(i * across)]);
    }
}
