//! Attention on padded batches, and its cache for cross-attention.

use burn::tensor::{Bool, IntDType, Tensor};
use quantlane::{Array, AttentionOptions, Context, Result, View};
use quantlane_model::by_head;

use super::pointwise::{unary, with_view};
use crate::apply::lend;
use crate::context::with_context;

/// What a query of a batch may not see.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AttentionMask {
    /// `[batch, keys]`, and true where a key is padding, as Burn's `mask_pad` is.
    Padding(Tensor<2, Bool>),
    /// It broadcasts to `[batch, heads, queries, keys]`, and is true where a key is hidden.
    Hidden(Tensor<4, Bool>),
    /// It broadcasts to the same, and is [added to the scores](quantlane::AttentionMask::Bias).
    Bias(Tensor<4>),
}

type Mask<'a> = quantlane::AttentionMask<View<'a, u8>, View<'a, f32>>;

/// [`quantlane::batched_attention`], for inference. The operands and the result are all
/// `[batch, tokens, heads * depth]`, or all `[batch, heads, tokens, depth]`.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{AttentionMask, AttentionOptions, batched_attention};
///
/// let v = Tensor::<3>::from_data([[[1.0], [3.0]], [[7.0], [99.0]]], &Device::flex());
/// let mask = AttentionMask::Padding(Tensor::from_data([[false, false], [false, true]], &Device::flex()));
/// let y = batched_attention(v.zeros_like(), v.zeros_like(), v, Some(mask), AttentionOptions::new(1))?;
/// assert_eq!(y.into_data(), [[[2f32], [2.]], [[7.], [7.]]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::batched_attention`], and as [`activate`](crate::activate) for each operand.
pub fn batched_attention<const D: usize>(
    q: Tensor<D>,
    k: Tensor<D>,
    v: Tensor<D>,
    mask: Option<AttentionMask>,
    options: AttentionOptions,
) -> Result<Tensor<D>> {
    let op = "batched_attention";
    with_keys(op, [k, v], |k, v| {
        attend(op, q.clone(), mask.clone(), options, |cx, q, mask| {
            quantlane::batched_attention(cx, q, k, v, mask, options)
        })
    })
}

/// An encoder's keys and values, laid out once for all the steps of a decoder. Clones share them, so each beam of
/// a search may have one.
#[derive(Clone, Debug)]
pub struct CrossAttentionCache(quantlane::CrossAttentionCache);

impl CrossAttentionCache {
    /// One that holds a copy of `k` and `v`.
    ///
    /// # Errors
    /// As [`batched_attention`].
    pub fn new<const D: usize>(
        k: Tensor<D>,
        v: Tensor<D>,
        options: AttentionOptions,
    ) -> Result<Self> {
        with_keys("CrossAttentionCache", [k, v], |k, v| {
            with_context(|cx| quantlane::CrossAttentionCache::new(cx, k, v, options))
        })
        .map(Self)
    }

    /// [`batched_attention`] of `q` to what it holds, with the same bits. A cache of one sequence serves any batch.
    ///
    /// # Errors
    /// As that.
    pub fn attend<const D: usize>(
        &self,
        q: Tensor<D>,
        mask: Option<AttentionMask>,
    ) -> Result<Tensor<D>> {
        attend(
            "CrossAttentionCache",
            q,
            mask,
            self.0.options(),
            |cx, q, mask| self.0.attend(cx, q, mask),
        )
    }

    /// The memory that it takes.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }
}

fn with_keys<const D: usize, R>(
    op: &'static str,
    [k, v]: [Tensor<D>; 2],
    read: impl Fn(&View<f32>, &View<f32>) -> Result<R>,
) -> Result<R> {
    with_view(op, &["k"], k, |k| {
        with_view(op, &["v"], v.clone(), |v| read(k, v))
    })
}

fn attend<const D: usize>(
    op: &'static str,
    q: Tensor<D>,
    mask: Option<AttentionMask>,
    options: AttentionOptions,
    kernel: impl Fn(&Context, &View<f32>, Option<&Mask>) -> Result<Array<f32>>,
) -> Result<Tensor<D>> {
    let run = |mask: Option<&Mask>| {
        unary(op, q.clone(), |cx, q| {
            by_head(kernel(cx, q, mask)?, D, options.heads)
        })
    };
    let y = match mask {
        None => run(None),
        Some(AttentionMask::Padding(mask)) => {
            with_bytes(op, mask, |mask| run(Some(&Mask::Padding(mask))))
        }
        Some(AttentionMask::Hidden(mask)) => {
            with_bytes(op, mask, |mask| run(Some(&Mask::Hidden(mask))))
        }
        Some(AttentionMask::Bias(bias)) => with_view(op, &["mask"], bias, |bias| {
            run(Some(&Mask::Bias(bias.clone())))
        }),
    }?;
    Ok(if D == 4 { y.swap_dims(1, 2) } else { y })
}

fn with_bytes<const D: usize, R>(
    op: &'static str,
    mask: Tensor<D, Bool>,
    read: impl Fn(View<u8>) -> Result<R>,
) -> Result<R> {
    match mask.dtype().size() {
        1 => lend(op, &["mask"], mask, |_, mask| read(mask.bits()?)),
        _ => lend(op, &["mask"], mask.int().cast(IntDType::U8), |_, mask| {
            read(mask.view()?)
        }),
    }
}
