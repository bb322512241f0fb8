//! Rotary positions in a drop-in attention layer.

use quantlane::{Array, Context, Result, Rope, View, rope};

use crate::error::{reserved, zeroed};

/// Rotary positions as `x * cos + x[partners] * sin`, for a framework's own operations.
pub struct RopeTables {
    /// `[tokens, depth]`.
    pub cos: Vec<f32>,
    /// The same, with the sign that each value needs.
    pub sin: Vec<f32>,
    /// The other half of each value's pair.
    pub partners: Vec<u32>,
}

impl RopeTables {
    /// Those of `tokens` positions from `start` on. They are what the kernel makes of pairs `(1, 0)`, so
    /// both precisions rotate by the same angles.
    pub(crate) fn new(positions: &Rope, start: usize, tokens: usize) -> Result<Self> {
        let pairs = positions.frequencies().len();
        let places = |pair| {
            if positions.is_interleaved() {
                [2 * pair, 2 * pair + 1]
            } else {
                [pair, pairs + pair]
            }
        };
        let (mut units, mut partners) = (vec![0.0; 2 * pairs], vec![0; 2 * pairs]);
        for [a, b] in (0..pairs).map(places) {
            (units[a], partners[a], partners[b]) = (1.0, b as u32, a as u32);
        }
        let units = View::strided(&units, 0, &[tokens, 2 * pairs], &[0, 1])?;
        let mut cos = rope(&Context::new()?, &units, positions, start)?.into_storage();
        let mut sin = zeroed("Attention", cos.len())?;
        for (cos, sin) in cos.chunks_mut(2 * pairs).zip(sin.chunks_mut(2 * pairs)) {
            for [a, b] in (0..pairs).map(places) {
                (cos[b], sin[a], sin[b]) = (cos[a], -cos[b], cos[b]);
            }
        }
        Ok(Self { cos, sin, partners })
    }
}

/// [`rope`] of each sequence of the matrix `x`, given its first position and its rows.
pub(crate) fn rope_each(
    cx: &Context,
    x: &View<f32>,
    positions: &Rope,
    sequences: impl Iterator<Item = (usize, usize)>,
) -> Result<Array<f32>> {
    let (data, mut offset, strides) = x.raw_parts();
    let mut values = reserved("Attention", x.shape().iter().product())?;
    for (start, rows) in sequences.filter(|&(_, rows)| rows > 0) {
        let sequence = View::strided(data, offset, &[rows, x.shape()[1]], strides)?;
        values.extend(rope(cx, &sequence, positions, start)?.into_storage());
        offset = offset.wrapping_add_signed(strides[0].wrapping_mul(rows as isize));
    }
    Array::new(values, x.shape())
}
