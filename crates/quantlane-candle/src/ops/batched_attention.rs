//! Attention on padded batches, and its cache for cross-attention.

use candle_core::{Result, Tensor};
use quantlane::{AttentionOptions, View};
use quantlane_model::{by_head, timed};

use super::pointwise::on_floats;
use crate::custom_op::lend;
use crate::error::to_candle;
use crate::halves::widen;
use crate::threads::with_context;

/// What a query of a batch may not see. A mask of booleans is u8, as `Tensor::eq` gives it.
pub type AttentionMask<'a> = quantlane::AttentionMask<&'a Tensor>;

type Mask<'a> = quantlane::AttentionMask<View<'a, u8>, View<'a, f32>>;

/// [`quantlane::batched_attention`], for inference. Each operand is `[batch, tokens, heads * depth]` or
/// `[batch, heads, tokens, depth]`, with any strides. The result has the form of `q`, and lies in memory as the first.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{AttentionMask, AttentionOptions, batched_attention};
///
/// let v = Tensor::new(&[[[1f32], [3.]], [[7.], [99.]]], &Device::Cpu)?;
/// let (zeros, is_real) = (v.zeros_like()?, Tensor::new(&[[1u32, 1], [1, 0]], &Device::Cpu)?);
/// let y = batched_attention(&zeros, &zeros, &v, Some(AttentionMask::Padding(&is_real.eq(0u32)?)), AttentionOptions::new(1))?;
/// assert_eq!(y.to_vec3::<f32>()?, [[[2.0], [2.0]], [[7.0], [7.0]]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::batched_attention`], and as [`activate`](crate::activate) for each operand.
pub fn batched_attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<AttentionMask>,
    options: AttentionOptions,
) -> Result<Tensor> {
    let op = "batched_attention";
    masked(op, mask, |mask| {
        on_floats(op, [("q", q), ("k", k), ("v", v)], |cx, [q, k, v]| {
            by_head(
                quantlane::batched_attention(cx, q, k, v, mask, options)?,
                q.shape().len(),
                options.heads,
            )
        })
    })
}

/// An encoder's keys and values, laid out once for all the steps of a decoder. Clones share them, so each beam of
/// a search may have one.
#[derive(Clone, Debug)]
pub struct CrossAttentionCache(quantlane::CrossAttentionCache);

impl CrossAttentionCache {
    const OP: &str = "CrossAttentionCache";

    /// One that holds a copy of `k` and `v`.
    ///
    /// # Errors
    /// As [`batched_attention`].
    pub fn new(k: &Tensor, v: &Tensor, options: AttentionOptions) -> Result<Self> {
        let (k, v) = (widen(Self::OP, ("k", k))?, widen(Self::OP, ("v", v))?);
        lend(Self::OP, &[("k", &k), ("v", &v)], |x| {
            timed(|| {
                with_context(|cx| {
                    quantlane::CrossAttentionCache::new(cx, &x[0].view()?, &x[1].view()?, options)
                })
            })
            .map(Self)
        })
    }

    /// [`batched_attention`] of `q` to what it holds, with the same bits. A cache of one sequence serves any batch.
    ///
    /// # Errors
    /// As that.
    pub fn attend(&self, q: &Tensor, mask: Option<AttentionMask>) -> Result<Tensor> {
        masked(Self::OP, mask, |mask| {
            on_floats(Self::OP, [("q", q)], |cx, [q]| {
                by_head(
                    self.0.attend(cx, q, mask)?,
                    q.shape().len(),
                    self.0.options().heads,
                )
            })
        })
    }

    /// The memory that it takes.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }
}

/// Lends `mask` to `attend`, and puts the heads of its result before the queries.
fn masked(
    op: &'static str,
    mask: Option<AttentionMask>,
    attend: impl FnOnce(Option<&Mask>) -> Result<Tensor>,
) -> Result<Tensor> {
    let y = match mask {
        None => attend(None)?,
        Some(mask) => lend(
            op,
            &[("mask", &*widen(op, ("mask", mask.tensor()))?)],
            |own| {
                attend(Some(
                    &mask
                        .try_map(|_| own[0].view(), |_| own[0].view())
                        .map_err(to_candle)?,
                ))
            },
        )?,
    };
    if y.rank() == 4 {
        y.transpose(1, 2)
    } else {
        Ok(y)
    }
}
