//! The drop-in attention layer: on the kernels once its model is quantized, and until then on the
//! framework's own operations.

use std::cell::RefCell;

use quantlane::{Array, AttentionOptions, Context, KvCache, Result, Rope, View, attention, rope};

use crate::backend::{Backend, Outcome};
use crate::error::{bail, zeroed};
use crate::layer::float::FloatLayer;
use crate::layer::state::Layer;
use crate::nn::cache::Cache;
use crate::nn::rope::{RopeTables, rope_each};
use crate::run::infer;

const OP: &str = "Attention";
const NAMES: &[&str; 3] = &["q", "k", "v"];

/// The settings of an attention layer.
///
/// A sequence's keys have the positions from 0 on, and its last query has that of its last key.
#[derive(Clone, Debug)]
pub struct AttentionConfig {
    /// The heads, the scale and whether it is causal. The quantizer decides whether it is in integers.
    pub options: AttentionOptions,
    /// What rotates the queries and the keys, if anything does.
    pub rope: Option<Rope>,
}

/// A backend's matrices with a row for each token.
pub trait Sequences: Backend {
    /// What is added to attention's scores.
    type Bias;

    /// The shape of `bias`.
    fn bias_shape(bias: &Self::Bias) -> Vec<usize>;

    /// Lends `bias` to `run` as f32, with the care for gradients of [`apply`](Backend::apply).
    fn with_bias(
        op: &'static str,
        bias: &Self::Bias,
        run: impl Fn(&View<f32>) -> Outcome<Self::Floats, Self>,
    ) -> Outcome<Self::Floats, Self>;

    /// `x`, shaped `[tokens, heads * depth]`, rotated by the framework's own operations.
    fn rotate(x: Self::Floats, tables: RopeTables) -> Outcome<Self::Floats, Self>;

    /// The framework's own attention within one sequence, whose shapes have been checked. `bias` may be
    /// longer than it.
    fn attend(
        config: &AttentionConfig,
        operands: [Self::Floats; 3],
        bias: Option<&Self::Bias>,
    ) -> Outcome<Self::Floats, Self>;
}

impl<F: FloatLayer> Layer<F> {
    /// Attention within each sequence of these `lengths`.
    pub fn self_attention<B: Sequences>(
        &self,
        config: &AttentionConfig,
        operands: [B::Floats; 3],
        lengths: &[usize],
    ) -> Outcome<B::Floats, B> {
        let lengths = Vec::from_iter(lengths.iter().map(|&len| (len, len)));
        self.attention::<B>(config, operands, None, &lengths)
    }

    /// Attention with a `bias`, and with the number of queries and of keys in each sequence.
    pub fn attention<B: Sequences>(
        &self,
        config: &AttentionConfig,
        operands: [B::Floats; 3],
        bias: Option<&B::Bias>,
        lengths: &[(usize, usize)],
    ) -> Outcome<B::Floats, B> {
        self.call(|state| {
            let run = |bias: Option<&View<f32>>| {
                infer::<B, 3>(OP, NAMES, operands.clone(), |cx, operands| {
                    config.on_kernel(cx, operands, bias, lengths, state.is_integer_attention())
                })
            };
            match (&state.kernel, bias) {
                (None, _) => config.in_float::<B>(&operands, bias, lengths),
                (_, None) => run(None),
                (_, Some(bias)) => B::with_bias(OP, bias, |bias| run(Some(bias))),
            }
        })
    }

    /// Appends the keys and values to `cache`, and attends to all that it then holds. After an error it
    /// holds what it held.
    pub fn cached_attention<B: Sequences>(
        &self,
        config: &AttentionConfig,
        operands: [B::Floats; 3],
        cache: &mut Cache<B::Floats>,
    ) -> Outcome<B::Floats, B> {
        self.call(|state| {
            if state.kernel.is_none() {
                return config.step_in_float::<B>(operands, cache);
            }
            let (held, cache) = (cache.len(), RefCell::new(cache));
            infer::<B, 3>(OP, NAMES, operands, |cx, operands| {
                config.step_on_kernel(
                    cx,
                    operands,
                    cache
                        .borrow_mut()
                        .on_kernel(config.options.with_integer(state.is_integer_attention()))?,
                )
            })
            .inspect_err(|_| cache.borrow_mut().truncate(held))
        })
    }
}

impl AttentionConfig {
    fn on_kernel(
        &self,
        cx: &Context,
        [q, k, v]: [&View<f32>; 3],
        bias: Option<&View<f32>>,
        lengths: &[(usize, usize)],
        integer: bool,
    ) -> Result<Array<f32>> {
        let options = self.options.with_integer(integer);
        let Some(positions) = &self.rope else {
            return attention(cx, q, k, v, bias, lengths, options);
        };
        self.check([q, k, v].map(View::shape), bias.map(View::shape), lengths)?;
        let q = rope_each(
            cx,
            q,
            positions,
            lengths
                .iter()
                .map(|&(queries, keys)| (keys.saturating_sub(queries), queries)),
        )?;
        let k = rope_each(cx, k, positions, lengths.iter().map(|&(_, keys)| (0, keys)))?;
        attention(cx, &q.view(), &k.view(), v, bias, lengths, options)
    }

    fn in_float<B: Sequences>(
        &self,
        operands @ [q, k, v]: &[B::Floats; 3],
        bias: Option<&B::Bias>,
        lengths: &[(usize, usize)],
    ) -> Outcome<B::Floats, B> {
        let shapes = operands.each_ref().map(B::shape);
        self.check(
            shapes.each_ref().map(Vec::as_slice),
            bias.map(B::bias_shape).as_deref(),
            lengths,
        )?;
        let (mut results, mut first) = (Vec::new(), (0, 0));
        for &(queries, keys) in lengths.iter().chain(lengths.is_empty().then_some(&(0, 0))) {
            let q = self.rotated::<B>(
                B::narrow(q, 0, first.0, queries)?,
                keys.saturating_sub(queries),
            )?;
            let k = self.rotated::<B>(B::narrow(k, 0, first.1, keys)?, 0)?;
            results.push(B::attend(
                self,
                [q, k, B::narrow(v, 0, first.1, keys)?],
                bias,
            )?);
            first = (first.0 + queries, first.1 + keys);
        }
        B::cat(results, 0)
    }

    fn step_on_kernel(
        &self,
        cx: &Context,
        [q, k, v]: [&View<f32>; 3],
        cache: &mut KvCache,
    ) -> Result<Array<f32>> {
        let Some(positions) = &self.rope else {
            return cache.attend(cx, q, k, v, None);
        };
        let (queries, added) = self.check_step([q, k, v].map(View::shape))?;
        let q = rope(
            cx,
            q,
            positions,
            cache.len().saturating_add(added).saturating_sub(queries),
        )?;
        let k = rope(cx, k, positions, cache.len())?;
        cache.attend(cx, &q.view(), &k.view(), v, None)
    }

    fn step_in_float<B: Sequences>(
        &self,
        [q, k, v]: [B::Floats; 3],
        cache: &mut Cache<B::Floats>,
    ) -> Outcome<B::Floats, B> {
        let (queries, added) = self.check_step([&B::shape(&q), &B::shape(&k), &B::shape(&v)])?;
        let (held, old) = (cache.len(), cache.floats([&k, &v], |x| B::shape(x)[1])?);
        let mut all = [self.rotated::<B>(k, held)?, v];
        for (new, old) in all.iter_mut().zip(old.into_iter().flatten()) {
            *new = B::cat(vec![B::narrow(old, 0, 0, held)?, new.clone()], 0)?;
        }
        let q = self.rotated::<B>(q, (held + added).saturating_sub(queries))?;
        let y = B::attend(self, [q, all[0].clone(), all[1].clone()], None)?;
        *cache = Cache::Float(all, held + added);
        Ok(y)
    }

    /// `x`, with any rotary positions from `start` on.
    fn rotated<B: Sequences>(&self, x: B::Floats, start: usize) -> Outcome<B::Floats, B> {
        match (&self.rope, B::shape(&x)[0]) {
            (Some(positions), tokens @ 1..) => {
                B::rotate(x, RopeTables::new(positions, start, tokens)?)
            }
            _ => Ok(x),
        }
    }

    /// Refuses the shapes that the kernels would.
    fn check(
        &self,
        shapes: [&[usize]; 3],
        bias: Option<&[usize]>,
        lengths: &[(usize, usize)],
    ) -> Result<()> {
        self.options.check(shapes, bias, lengths)?;
        let depth = shapes[0][1] / self.options.heads;
        let rotated = self
            .rope
            .as_ref()
            .map_or(depth, |rope| 2 * rope.frequencies().len());
        if rotated != depth {
            bail!(
                Shape,
                OP,
                "a head has {depth} values, but the rotary positions are for {rotated}"
            );
        }
        Ok(())
    }

    /// [`check`](Self::check) for one sequence, whose queries and keys it counts.
    fn check_step(&self, shapes: [&[usize]; 3]) -> Result<(usize, usize)> {
        let [queries, keys, _] = shapes.map(|shape| shape.first().copied().unwrap_or(0));
        self.check(shapes, None, &[(queries, keys)])?;
        Ok((queries, keys))
    }

    /// Whether it has no options but its heads, for `q` and `v` of these shapes.
    pub fn is_plain(&self, [q, v]: [&[usize]; 2]) -> bool {
        self.rope.is_none() && self.options == AttentionOptions::new(self.options.heads) && q == v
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
