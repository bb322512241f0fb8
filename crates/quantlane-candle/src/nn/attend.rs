//! Attention, as a layer.

use std::cell::RefCell;
use std::sync::Arc;

use candle_core::{Result, Tensor};
use quantlane::adapter::{Attending, Layer, Past};
use quantlane::{AttentionOptions, Rope};

use super::builtin::Builtin;
use super::float_attention::{sequence, turned};
use super::infer::{infer, refusing_backward};
use super::scope;
use crate::custom_op::lend;
use crate::error::{Failure, to_candle};
use crate::layers::weights::single;

const OP: &str = "Attention";

/// Attention within each sequence of a batch that has no padding. It runs on candle's operations, and
/// on [`attention`](crate::attention) once its model is quantized. It has no weights, and no name.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::nn::{Attention, AttentionCache};
/// use quantlane_candle::{AttentionOptions, Rope};
///
/// let options = AttentionOptions::new(4).with_key_heads(2).with_causal(true);
/// let layer = Attention::from_options(options).with_rope(Rope::new(8, 10_000.0)?);
/// let mut cache = AttentionCache::new();
/// for tokens in [5, 1, 1] {
///     let [q, k, v] = [32, 16, 16].map(|width| Tensor::randn(0f32, 1.0, (tokens, width), &Device::Cpu));
///     assert_eq!(layer.forward_cached(&q?, &k?, &v?, &mut cache)?.dims(), [tokens, 32]);
/// }
/// assert_eq!(cache.len(), 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Attention {
    layer: Arc<Layer<Builtin>>,
    settings: Attending,
}

impl Attention {
    /// Plain attention with that many heads.
    pub fn new(heads: usize) -> Self {
        Self::from_options(AttentionOptions::new(heads))
    }

    /// Attention that may be causal, or have fewer key heads or its own scale.
    pub fn from_options(options: AttentionOptions) -> Self {
        Self {
            layer: scope::nameless(),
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
    /// [`Shape`](crate::ErrorKind::Shape), as [`attention`](crate::attention) gives it.
    pub fn forward(&self, q: &Tensor, k: &Tensor, v: &Tensor, lengths: &[usize]) -> Result<Tensor> {
        if self.layer.state().kernel.is_some() && self.settings.is_plain([q.dims(), v.dims()]) {
            let heads = self.settings.options.heads;
            return self.counted(|| {
                infer(OP, [("q", q), ("k", k), ("v", v)], |cx, [q, k, v]| {
                    quantlane::self_attention(
                        cx,
                        &q.view()?,
                        &k.view()?,
                        &v.view()?,
                        heads,
                        lengths,
                    )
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
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        bias: Option<&Tensor>,
        lengths: &[(usize, usize)],
    ) -> Result<Tensor> {
        self.counted(|| self.cross([q, k, v], bias, lengths))
    }

    /// Runs one call, which a report counts as this layer's.
    fn counted(&self, call: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        Ok(self.layer.call(|_| call().map_err(Failure))?)
    }

    fn cross(
        &self,
        [q, k, v]: [&Tensor; 3],
        bias: Option<&Tensor>,
        lengths: &[(usize, usize)],
    ) -> Result<Tensor> {
        let settings = &self.settings;
        if self.layer.state().kernel.is_some() {
            let plain = bias.map(|bias| single(&bias.detach())).transpose()?;
            let y = lend(
                OP,
                plain.as_ref().map(|bias| ("bias", bias)).as_slice(),
                |bias| {
                    infer(OP, [("q", q), ("k", k), ("v", v)], |cx, [q, k, v]| {
                        let bias = bias.first().map(|bias| bias.view()).transpose()?;
                        settings.run(
                            cx,
                            [&q.view()?, &k.view()?, &v.view()?],
                            bias.as_ref(),
                            lengths,
                        )
                    })
                },
            )?;
            return match bias.filter(|bias| bias.track_op()) {
                Some(bias) => refusing_backward(OP, &y, bias),
                None => Ok(y),
            };
        }
        (settings.check([q, k, v].map(Tensor::dims), bias.map(Tensor::dims), lengths))
            .map_err(to_candle)?;
        let (mut results, mut first) = (Vec::new(), (0, 0));
        for &(queries, keys) in lengths.iter().chain(lengths.is_empty().then_some(&(0, 0))) {
            let q = turned(
                settings,
                &q.narrow(0, first.0, queries)?,
                keys.saturating_sub(queries),
            )?;
            let k = turned(settings, &k.narrow(0, first.1, keys)?, 0)?;
            results.push(sequence(
                settings,
                [&q, &k, &v.narrow(0, first.1, keys)?],
                bias,
            )?);
            first = (first.0 + queries, first.1 + keys);
        }
        Tensor::cat(&results, 0)
    }

    /// Appends `k` and `v` to `cache`, and attends to all that it then holds. In a quantized model a
    /// token has the same bits whether it came with others or alone.
    ///
    /// # Errors
    /// As [`forward`](Self::forward), and [`Argument`](crate::ErrorKind::Argument) if the cache was
    /// filled in the other precision. It then holds what it held.
    pub fn forward_cached(
        &self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        cache: &mut AttentionCache,
    ) -> Result<Tensor> {
        self.counted(|| self.cached([q, k, v], cache))
    }

    fn cached(&self, [q, k, v]: [&Tensor; 3], cache: &mut AttentionCache) -> Result<Tensor> {
        let (settings, past) = (&self.settings, &mut cache.0);
        if self.layer.state().kernel.is_some() {
            let past = RefCell::new(past);
            return infer(OP, [("q", q), ("k", k), ("v", v)], |cx, [q, k, v]| {
                settings.resume(
                    cx,
                    [&q.view()?, &k.view()?, &v.view()?],
                    &mut past.borrow_mut(),
                )
            });
        }
        let (queries, added) = settings
            .check_step([q, k, v].map(Tensor::dims))
            .map_err(to_candle)?;
        let (held, mut all) = (past.len(), [turned(settings, k, past.len())?, v.clone()]);
        if let Some(old) = past.floats([k, v], |x| x.dims()[1]).map_err(to_candle)? {
            for (new, old) in all.iter_mut().zip(old) {
                *new = Tensor::cat(&[&old.narrow(0, 0, held)?, new], 0)?;
            }
        }
        let q = turned(settings, q, (held + added).saturating_sub(queries))?;
        let y = sequence(settings, [&q, &all[0], &all[1]], None)?;
        *past = Past::Float(all, held + added);
        Ok(y)
    }
}

/// The keys and values that one [`Attention`] layer has seen of one sequence.
#[derive(Debug, Default)]
pub struct AttentionCache(Past<Tensor>);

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
