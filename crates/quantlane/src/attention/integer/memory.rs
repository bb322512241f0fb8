//! One head's keys and values in i8, a block of tokens at a time.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::rows::{Change, INFINITE, LEAST, SIGNS, Words, magnitude, quad, quantize};
use super::softmax::logarithm;
use crate::attention::heads::Heads;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::simd::{
    Floats, Ints, LANES, Level, dispatch, four, lane_numbers, reduce_each, round_to_i32,
};

/// The keys whose weights share a scale. It is part of the result.
pub(crate) const KEYS: usize = 4 * LANES;

/// A block's tokens, as the kernel reads them.
pub(super) struct Block<'a> {
    pub(super) tokens: &'a Tokens,
    /// `[depth / 4][token]` quads of columns.
    pub(super) keys: &'a [Words],
    /// `[token / 4][value depth]` quads of tokens.
    pub(super) values: &'a [Words],
}

/// Each has an entry for each token of a block. Floats are there as their bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Tokens {
    /// Its key's scale.
    pub(super) scales: [Words; 4],
    /// What its key's product with a query's bytes is short of that with its codes.
    pub(super) corrections: [Words; 4],
    /// The [`logarithm`] of its value's reach. It is infinite if its key or its value is not finite.
    pub(super) exponents: [Words; 4],
    /// The reciprocal of its value's scale.
    pub(super) factors: [Words; 4],
}

// SAFETY: it is arrays of 32-bit numbers, and so has no padding.
unsafe impl bytemuck::Zeroable for Tokens {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Tokens {}

const HEADER: usize = size_of::<Tokens>() / size_of::<Words>();

pub(crate) struct Memory {
    /// The units of a key, and of a value.
    pub(super) units: [usize; 2],
    /// The tokens that there is room for: whole blocks of them.
    pub(in crate::attention) room: usize,
    pub(super) is_centred: bool,
    /// The centre of the values and that of the keys, and then scratch for a unit of keys.
    floats: Buffer<f32>,
    blocks: Buffer<i32>,
}

impl Memory {
    pub(in crate::attention) fn new(
        op: &'static str,
        tokens: usize,
        depths: [usize; 2],
    ) -> Result<Self> {
        let (units, blocks) = (
            depths.map(|depth| depth.div_ceil(LANES)),
            tokens.div_ceil(KEYS),
        );
        Ok(Self {
            units,
            room: blocks.saturating_mul(KEYS),
            is_centred: false,
            floats: Buffer::try_new(op, &[units[1] + units[0] * (1 + LANES + LANES / 4), LANES])?,
            blocks: Buffer::try_new(op, &[blocks, block_len(units), LANES])?,
        })
    }

    /// Of one that is not centred.
    pub(in crate::attention) fn with_room(&self, op: &'static str, tokens: usize) -> Result<Self> {
        let mut new = Self::new(op, tokens, self.units.map(|units| units * LANES))?;
        new.blocks[..self.blocks.len()].copy_from_slice(&self.blocks);
        Ok(new)
    }

    pub(in crate::attention) fn bytes(&self) -> usize {
        size_of_val(&self.floats[..]) + size_of_val(&self.blocks[..])
    }

    /// What was subtracted from each value.
    pub(super) fn value_centre(&self) -> &[f32] {
        &self.floats[..self.units[1] * LANES]
    }

    #[inline(always)]
    pub(super) fn block(&self, number: usize) -> Block<'_> {
        let len = block_len(self.units);
        let (tokens, rest) =
            self.blocks.as_chunks::<LANES>().0[number * len..][..len].split_at(HEADER);
        let (keys, values) = rest.split_at(self.units[0] * LANES);
        Block {
            tokens: &bytemuck::cast_slice(tokens)[0],
            keys,
            values,
        }
    }

    /// Centres what it stores next on the means of the first `len` rows, unless that is none.
    pub(in crate::attention) fn centre(&mut self, level: Level, [k, v]: &[Heads; 2], len: usize) {
        self.is_centred = len > 0;
        let units = (0..self.units[1])
            .map(|unit| (v, unit))
            .chain((0..self.units[0]).map(|unit| (k, unit)));
        dispatch!(level, simd => for ((x, unit), to) in units.zip(self.floats.as_chunks_mut().0) {
            // Token `t` is in sum `t % 4`.
            let mut sums = [Floats::splat(simd, 0.0); 4];
            for first in (0..len - len % 4).step_by(4) {
                let rows = x.rows(four!(|i| [first + i, 0])).unit(simd, unit);
                sums = four!(|i| sums[i] + rows[i]);
            }
            let _ = four!(|i| if i < len % 4 {
                sums[i] += x.rows([[len - len % 4 + i, 0]]).unit(simd, unit)[0];
            });
            (((sums[0] + sums[1]) + (sums[2] + sums[3])) * (1.0 / len.max(1) as f32)).store_array(to);
        });
    }

    pub(in crate::attention) fn append(
        &mut self,
        level: Level,
        [k, v]: &[Heads; 2],
        tokens: Range<usize>,
    ) {
        let ([key_units, value_units], len) = (self.units, block_len(self.units));
        let (value_centre, rest) = self
            .floats
            .as_chunks_mut::<LANES>()
            .0
            .split_at_mut(value_units);
        let (key_centre, rest) = rest.split_at_mut(key_units);
        let (columns, quads) = rest.split_at_mut(key_units * LANES);
        let quads: &mut [Words] = bytemuck::cast_slice_mut(quads);
        let change = if self.is_centred {
            Change::Centre(key_centre.as_flattened())
        } else {
            Change::Rotate
        };
        for number in tokens.start / LANES..tokens.end.div_ceil(LANES) {
            let codes = quantize(level, &k.tokens(number, &tokens), change, columns, quads);
            let (header, rest) = self.blocks.as_chunks_mut::<LANES>().0[number / 4 * len..][..len]
                .split_at_mut(HEADER);
            let (header, (keys, values)) = (
                &mut bytemuck::cast_slice_mut::<_, Tokens>(header)[0],
                rest.split_at_mut(key_units * LANES),
            );
            let (own, old, rows) = (
                number % 4,
                tokens.start.saturating_sub(number * LANES),
                v.tokens(number, &tokens),
            );
            dispatch!(level, simd => {
                let mut reach = [Ints::splat(simd, LEAST); LANES];
                for (unit, centre) in value_centre.iter().enumerate() {
                    let (rows, centre) = (rows.unit(simd, unit), Floats::load_array_ref(simd, centre));
                    for i in 0..LANES {
                        reach[i] = reach[i].max(magnitude(rows[i] - centre));
                    }
                }
                let (reach, key_reach) = (reduce_each!(reach, |a, b| a.max(b)), Ints::load_array_ref(simd, &codes.reach));
                let (is_finite, is_old) = (reach.max(key_reach).simd_lt(INFINITE), lane_numbers(simd).simd_lt(old as i32));
                let [zero, infinity] = [Floats::splat(simd, 0.0), Floats::splat(simd, f32::INFINITY)];
                let factors = is_finite.select(Floats::splat(simd, 127.0) / reach.bitcast::<Floats<_>>(), zero);
                let fields = [
                    (&mut header.scales[own], is_finite.select(key_reach.bitcast::<Floats<_>>() * (1.0 / 127.0), zero).bitcast()),
                    (&mut header.corrections[own], Ints::load_array_ref(simd, &codes.sums) * -128),
                    (&mut header.exponents[own], is_finite.select(logarithm(reach), infinity).bitcast()),
                    (&mut header.factors[own], factors.bitcast()),
                ];
                for (to, new) in fields {
                    is_old.select(Ints::load_array_ref(simd, to), new).store_array(to);
                }
                for (to, new) in keys.as_chunks_mut::<4>().0.iter_mut().zip(&*quads) {
                    is_old.select(Ints::load_array_ref(simd, &to[own]), Ints::load_array_ref(simd, new) ^ SIGNS).store_array(&mut to[own]);
                }

                // A NaN's code would carry into its neighbours' bytes, which a query may see without it.
                let masks = is_finite.select(Ints::splat(simd, -1), Ints::splat(simd, 0)).to_array();
                let (factors, values) = (factors.to_array(), &mut values[4 * own * value_units..][..4 * value_units]);
                for (unit, centre) in value_centre.iter().enumerate() {
                    let (rows, centre) = (rows.unit(simd, unit), Floats::load_array_ref(simd, centre));
                    let _ = four!(|j| {
                        let new = quad(four!(|i| round_to_i32(simd, (rows[4 * j + i] - centre) * factors[4 * j + i]) & masks[4 * j + i])) ^ SIGNS;
                        let (to, kept) = (&mut values[j * value_units + unit], ((1u64 << (8 * old.saturating_sub(4 * j).min(4))) - 1) as i32);
                        (Ints::load_array_ref(simd, to) & kept | new & !kept).store_array(to);
                    });
                }
            });
        }
    }
}

/// The units of a block.
#[inline(always)]
fn block_len([key_units, value_units]: [usize; 2]) -> usize {
    HEADER.saturating_add(key_units.saturating_add(value_units).saturating_mul(LANES))
}
