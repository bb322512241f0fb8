//! What a drop-in attention layer does, apart from a framework's own operations.

use crate::array::Array;
use crate::buffer::{reserved, zeroed};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::layers::KvCache;
use crate::layout::Layout;
use crate::ops::general_attention::{AttentionOptions, attention, plan};
use crate::ops::rope::{Rope, rope};
use crate::simd::math::cos_sin;
use crate::view::View;

const OP: &str = "Attention";

/// The settings of an attention layer.
///
/// A sequence's keys have the positions from 0 on, and its last query has that of its last key.
#[derive(Clone, Debug)]
pub struct Attending {
    /// The heads, the scale and whether it is causal.
    pub options: AttentionOptions,
    /// What turns the queries and the keys, if anything does.
    pub rope: Option<Rope>,
}

/// The keys and values that a layer has seen. `T` is a framework's matrix.
#[derive(Debug, Default)]
pub enum Past<T> {
    /// None yet.
    #[default]
    Empty,
    /// Those of a quantized model.
    Exact(KvCache),
    /// Those of a float model, in the first so many rows of `k` and `v`.
    Float([T; 2], usize),
}

/// Rotary positions as `x * cos + x[partners] * sin`, for a framework's own operations.
pub struct Turns {
    /// `[tokens, depth]`.
    pub cos: Vec<f32>,
    /// The same, with the sign that each value needs.
    pub sin: Vec<f32>,
    /// The other half of each value's pair.
    pub partners: Vec<u32>,
}

impl Attending {
    /// Whether [`self_attention`](crate::self_attention), which is faster, computes it for `q` and `v`
    /// of these shapes.
    pub fn is_plain(&self, [q, v]: [&[usize]; 2]) -> bool {
        self.rope.is_none() && self.options == AttentionOptions::new(self.options.heads) && q == v
    }

    /// Runs on the kernels.
    pub fn run(
        &self,
        cx: &Context,
        [q, k, v]: [&View<f32>; 3],
        bias: Option<&View<f32>>,
        lengths: &[(usize, usize)],
    ) -> Result<Array<f32>> {
        let Some(turn) = &self.rope else {
            return attention(cx, q, k, v, bias, lengths, self.options);
        };
        self.check([q, k, v].map(View::shape), bias.map(View::shape), lengths)?;
        let q = turned(
            cx,
            q,
            turn,
            lengths
                .iter()
                .map(|&(queries, keys)| (keys.saturating_sub(queries), queries)),
        )?;
        let k = turned(cx, k, turn, lengths.iter().map(|&(_, keys)| (0, keys)))?;
        attention(cx, &q.view(), &k.view(), v, bias, lengths, self.options)
    }

    /// Runs on the kernels, with the keys and values of `past` before `k` and `v`.
    pub fn resume<T>(
        &self,
        cx: &Context,
        [q, k, v]: [&View<f32>; 3],
        past: &mut Past<T>,
    ) -> Result<Array<f32>> {
        if past.is_empty() && !matches!(past, Past::Exact(cache) if cache.options() == self.options)
        {
            *past = Past::Exact(KvCache::new(self.options));
        }
        let cache = match past {
            Past::Exact(cache) if cache.options() == self.options => cache,
            _ => return stale(),
        };
        let Some(turn) = &self.rope else {
            return cache.attend(cx, q, k, v, None);
        };
        let (queries, added) = self.check_step([q, k, v].map(View::shape))?;
        let q = rope(
            cx,
            q,
            turn,
            cache.len().saturating_add(added).saturating_sub(queries),
        )?;
        cache.attend(
            cx,
            &q.view(),
            &rope(cx, k, turn, cache.len())?.view(),
            v,
            None,
        )
    }

    /// Refuses the shapes that [`run`](Self::run) would.
    pub fn check(
        &self,
        [q, k, v]: [&[usize]; 3],
        bias: Option<&[usize]>,
        lengths: &[(usize, usize)],
    ) -> Result<()> {
        let blank = |shape: &[usize]| View::strided(&[0.0], 0, shape, &vec![0; shape.len()]);
        let (operands, bias) = (
            [blank(q)?, blank(k)?, blank(v)?],
            bias.map(blank).transpose()?,
        );
        plan(operands.each_ref(), bias.as_ref(), lengths, self.options)?;
        let depth = q[1] / self.options.heads;
        if let Some(turned) = self
            .rope
            .as_ref()
            .map(|rope| 2 * rope.frequencies().len())
            .filter(|&len| len != depth)
        {
            bail!(
                Shape,
                OP,
                "a head has {depth} values, but the rotary positions are for {turned}"
            );
        }
        Ok(())
    }

    /// [`check`](Self::check) for one sequence, whose queries and keys it counts.
    pub fn check_step(&self, shapes: [&[usize]; 3]) -> Result<(usize, usize)> {
        let [queries, keys, _] = shapes.map(|shape| shape.first().copied().unwrap_or(0));
        self.check(shapes, None, &[(queries, keys)])?;
        Ok((queries, keys))
    }

    /// Those of `tokens` positions from `start` on, if the layer has rotary positions.
    pub fn turns(&self, start: usize, tokens: usize) -> Result<Option<Turns>> {
        let Some(rope) = &self.rope else {
            return Ok(None);
        };
        let pairs = rope.frequencies().len();
        let len = tokens.saturating_mul(2 * pairs);
        let (mut cos, mut sin, mut partners) =
            (zeroed(OP, len)?, zeroed(OP, len)?, vec![0; 2 * pairs]);
        for (pair, frequency) in rope.frequencies().iter().enumerate() {
            let [a, b] = if rope.interleaved {
                [2 * pair, 2 * pair + 1]
            } else {
                [pair, pairs + pair]
            };
            (partners[a], partners[b]) = (b as u32, a as u32);
            for token in 0..tokens {
                let (row, (c, s)) = (
                    token * 2 * pairs,
                    cos_sin((start + token) as f32 * frequency),
                );
                (cos[row + a], cos[row + b], sin[row + a], sin[row + b]) = (c, c, -s, s);
            }
        }
        Ok(Some(Turns { cos, sin, partners }))
    }

    /// The `[queries, keys]` to add to the scores, if it is causal and that hides a key.
    pub fn mask(&self, queries: usize, keys: usize) -> Result<Option<Vec<f32>>> {
        if !self.options.causal || queries < 2 || keys == 0 {
            return Ok(None);
        }
        let mut mask = zeroed(OP, queries.saturating_mul(keys))?;
        for (query, row) in mask.chunks_mut(keys).enumerate() {
            row[(query + 1 + keys).saturating_sub(queries)..].fill(f32::NEG_INFINITY);
        }
        Ok(Some(mask))
    }

    /// The factor of the scores, for heads of `depth` values.
    pub fn scale(&self, depth: usize) -> f64 {
        self.options
            .scale
            .map_or(1.0 / (depth as f64).sqrt(), f64::from)
    }
}

impl<T> Past<T> {
    /// The tokens that it holds.
    pub fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::Exact(cache) => cache.len(),
            Self::Float(_, len) => *len,
        }
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        match self {
            Self::Empty => {}
            Self::Exact(cache) => cache.truncate(len),
            Self::Float(_, held) => *held = len.min(*held),
        }
    }

    /// A float model's keys and values, if it holds any. `width` tells that of a matrix, which must
    /// be that of its like in `new`.
    pub fn floats(&self, new: [&T; 2], width: impl Fn(&T) -> usize) -> Result<Option<&[T; 2]>> {
        match self {
            _ if self.is_empty() => Ok(None),
            Self::Float(held, _) if held.each_ref().map(&width) == new.map(&width) => {
                Ok(Some(held))
            }
            _ => stale(),
        }
    }
}

fn stale<R>() -> Result<R> {
    bail!(
        Argument,
        OP,
        "the cache was filled by another layer, or before the model changed its precision"
    )
}

/// [`rope`] of each sequence of the matrix `x`, given its first position and its rows.
fn turned(
    cx: &Context,
    x: &View<f32>,
    turn: &Rope,
    sequences: impl Iterator<Item = (usize, usize)>,
) -> Result<Array<f32>> {
    let (data, layout) = x.parts();
    let (mut values, mut first) = (reserved(OP, layout.len())?, 0);
    for (start, rows) in sequences.filter(|&(_, rows)| rows > 0) {
        values.extend(
            rope(
                cx,
                &View::at(data, &layout.narrow(0, first, rows))?,
                turn,
                start,
            )?
            .into_storage(),
        );
        first += rows;
    }
    let layout = Layout::covering(OP, values.len(), x.shape())?;
    Ok(Array::from_parts(values, layout))
}
