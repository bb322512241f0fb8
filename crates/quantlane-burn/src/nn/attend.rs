//! Attention, as a layer.

use std::cell::RefCell;

use burn::tensor::Tensor;
use quantlane::adapter::{Attending, Past, Spec};
use quantlane::{AttentionOptions, Result, Rope};

use super::float_attention::{rows, sequence, turned};
use super::handle::{Handle, in_f32, module};
use crate::layers::weights::single;
use crate::ops::attention::{attend, self_attention};

const OP: &str = "Attention";

/// Attention within each sequence of a batch that has no padding. It runs on Burn's operations, and on
/// [`attention`](crate::attention) once its model is quantized. It has no weights, and no name.
///
/// ```
/// use burn::tensor::{Device, Distribution, Tensor};
/// use quantlane_burn::nn::{Attention, AttentionCache};
/// use quantlane_burn::{AttentionOptions, Rope};
///
/// let options = AttentionOptions::new(4).with_key_heads(2).with_causal(true);
/// let layer = Attention::from_options(options).with_rope(Rope::new(8, 10_000.0)?);
/// let mut cache = AttentionCache::new();
/// for tokens in [5, 1, 1] {
///     let random = |width| Tensor::random([tokens, width], Distribution::Default, &Device::flex());
///     assert_eq!(layer.forward_cached(random(32), random(16), random(16), &mut cache)?.dims(), [tokens, 32]);
/// }
/// assert_eq!(cache.len(), 7);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Attention {
    handle: Handle,
    settings: Attending,
}

module!(Attention);

impl Attention {
    /// Plain attention with that many heads.
    pub fn new(heads: usize) -> Self {
        Self::from_options(AttentionOptions::new(heads))
    }

    /// Attention that may be causal, or have fewer key heads or its own scale.
    pub fn from_options(options: AttentionOptions) -> Self {
        Self {
            handle: Handle::new(Spec::nameless(), None),
            settings: Attending {
                options,
                rope: None,
            },
        }
    }

    /// Gives the queries and the keys [rotary positions](crate::rope). A sequence's keys have the
    /// positions from 0 on, and its last query has that of its last key.
    #[must_use]
    pub fn with_rope(mut self, rope: Rope) -> Self {
        self.settings.rope = Some(rope);
        self
    }

    /// `softmax(scale * q · kᵀ) · v`. Each has a row for each token, and the sequences follow each
    /// other with the given `lengths`.
    ///
    /// # Errors
    /// As [`attention`](crate::attention).
    pub fn forward(
        &self,
        q: Tensor<2>,
        k: Tensor<2>,
        v: Tensor<2>,
        lengths: &[usize],
    ) -> Result<Tensor<2>> {
        if self.is_quantized() && self.settings.is_plain([&q.dims(), &v.dims()]) {
            let heads = self.settings.options.heads;
            return (self.handle.layer).call(|_| {
                in_f32(q, |q| {
                    self_attention(q, single(k), single(v), heads, lengths)
                })
            });
        }
        self.forward_cross(
            q,
            k,
            v,
            None,
            &Vec::from_iter(lengths.iter().map(|&len| (len, len))),
        )
    }

    /// [`forward`](Self::forward) with a `bias`, and with the number of queries and of keys in each
    /// sequence. [`quantlane::attention`] gives the shapes.
    ///
    /// # Errors
    /// As `forward`.
    pub fn forward_cross(
        &self,
        q: Tensor<2>,
        k: Tensor<2>,
        v: Tensor<2>,
        bias: Option<Tensor<3>>,
        lengths: &[(usize, usize)],
    ) -> Result<Tensor<2>> {
        self.handle
            .layer
            .call(|_| self.cross([q, k, v], bias, lengths))
    }

    fn cross(
        &self,
        [q, k, v]: [Tensor<2>; 3],
        bias: Option<Tensor<3>>,
        lengths: &[(usize, usize)],
    ) -> Result<Tensor<2>> {
        let settings = &self.settings;
        if self.is_quantized() {
            return in_f32(q, |q| {
                attend(
                    OP,
                    [q, single(k), single(v)],
                    bias.map(single),
                    |cx, operands, bias| settings.run(cx, operands, bias, lengths),
                )
            });
        }
        let bias_shape = bias.as_ref().map(Tensor::dims);
        settings.check(
            [&q.dims(), &k.dims(), &v.dims()],
            bias_shape.as_ref().map(|shape| &shape[..]),
            lengths,
        )?;
        let (mut results, mut first) = (Vec::new(), (0, 0));
        for &(queries, keys) in lengths.iter().chain(lengths.is_empty().then_some(&(0, 0))) {
            let q = turned(
                settings,
                rows(&q, first.0, queries),
                keys.saturating_sub(queries),
            )?;
            let k = turned(settings, rows(&k, first.1, keys), 0)?;
            results.push(sequence(
                settings,
                [q, k, rows(&v, first.1, keys)],
                bias.clone(),
            )?);
            first = (first.0 + queries, first.1 + keys);
        }
        Ok(Tensor::cat(results, 0))
    }

    /// Appends `k` and `v` to `cache`, and attends to all that it then holds. In a quantized model a
    /// token has the same bits whether it came with others or alone.
    ///
    /// # Errors
    /// As [`forward`](Self::forward), and [`Argument`](crate::ErrorKind::Argument) if the cache was
    /// filled in the other precision. It then holds what it held.
    pub fn forward_cached(
        &self,
        q: Tensor<2>,
        k: Tensor<2>,
        v: Tensor<2>,
        cache: &mut AttentionCache,
    ) -> Result<Tensor<2>> {
        self.handle.layer.call(|_| self.cached([q, k, v], cache))
    }

    fn cached(&self, [q, k, v]: [Tensor<2>; 3], cache: &mut AttentionCache) -> Result<Tensor<2>> {
        let (settings, held, past) = (&self.settings, cache.len(), &mut cache.0);
        if self.is_quantized() {
            let past = RefCell::new(past);
            let y = in_f32(q, |q| {
                attend(OP, [q, single(k), single(v)], None, |cx, operands, _| {
                    settings.resume(cx, operands, &mut past.borrow_mut())
                })
            });
            return y.inspect_err(|_| past.borrow_mut().truncate(held));
        }
        let (queries, added) = settings.check_step([&q.dims(), &k.dims(), &v.dims()])?;
        let old = past.floats([&k, &v], |x| x.dims()[1])?;
        let mut all = [turned(settings, k, held)?, v];
        for (new, old) in all.iter_mut().zip(old.into_iter().flatten()) {
            *new = Tensor::cat(vec![rows(old, 0, held), new.clone()], 0);
        }
        let q = turned(settings, q, (held + added).saturating_sub(queries))?;
        let y = sequence(settings, [q, all[0].clone(), all[1].clone()], None)?;
        *past = Past::Float(all, held + added);
        Ok(y)
    }

    fn is_quantized(&self) -> bool {
        self.handle.layer.state().kernel.is_some()
    }
}

/// The keys and values that one [`Attention`] layer has seen of one sequence.
#[derive(Debug, Default)]
pub struct AttentionCache(Past<Tensor<2>>);

impl AttentionCache {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tokens that it holds, which is also the position of the next.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}
