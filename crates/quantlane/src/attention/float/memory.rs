//! One head's keys and values, laid out for the product.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::attention::heads::{Heads, Lanes};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::simd::{Floats, LANES, Level, dispatch, interleave, lane_numbers};

pub(crate) struct Memory {
    /// The length of a key, and the units of a value.
    pub(super) depth: usize,
    pub(super) units: usize,
    /// The tokens that there is room for: whole units of them.
    pub(in crate::attention) room: usize,
    /// `[token / LANES][depth][token % LANES]`.
    keys: Buffer<f32>,
    /// `[token][units]`.
    values: Buffer<f32>,
}

impl Memory {
    pub(in crate::attention) fn new(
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

    pub(in crate::attention) fn with_room(&self, op: &'static str, tokens: usize) -> Result<Self> {
        let mut new = Self::new(op, tokens, [self.depth, self.units * LANES])?;
        new.keys[..self.keys.len()].copy_from_slice(&self.keys);
        new.values[..self.values.len()].copy_from_slice(&self.values);
        Ok(new)
    }

    pub(in crate::attention) fn bytes(&self) -> usize {
        size_of_val(&self.keys[..]) + size_of_val(&self.values[..])
    }

    pub(in crate::attention) fn append(
        &mut self,
        level: Level,
        [k, v]: &[Heads; 2],
        tokens: Range<usize>,
    ) {
        let (keys, values) = (
            self.keys.as_chunks_mut::<LANES>().0,
            self.values.as_chunks_mut::<LANES>().0,
        );
        dispatch!(level, simd => {
            for block in tokens.start / LANES..tokens.end.div_ceil(LANES) {
                let (rows, is_old) = (k.tokens(block, &tokens), lane_numbers(simd).simd_lt(tokens.start.saturating_sub(block * LANES) as i32));
                for (unit, to) in keys[block * self.depth..][..self.depth].chunks_mut(LANES).enumerate() {
                    for (to, column) in to.iter_mut().zip(interleave(rows.unit(simd, unit))) {
                        is_old.select(Floats::load_array_ref(simd, to), column).store_array(to);
                    }
                }
            }
            for (token, row) in values[tokens.start * self.units..].chunks_mut(self.units).take(tokens.len()).enumerate() {
                for (unit, to) in row.iter_mut().enumerate() {
                    v.rows([[token, 0]]).unit(simd, unit)[0].store_array(to);
                }
            }
        });
    }

    pub(super) fn keys(&self) -> &[Lanes] {
        self.keys.as_chunks().0
    }

    pub(super) fn values(&self) -> &[Lanes] {
        self.values.as_chunks().0
    }
}
