//! Attention.

use candle_core::{Result, Tensor};
use quantlane::{Array, AttentionOptions, Context, View};

use crate::bridge::Output;
use crate::custom_op::{apply_untracked, lend};

/// `softmax(q · kᵀ / sqrt(d)) · v` for each head of each sequence, for f32 inference.
///
/// All three operands, and the result, are `[tokens, heads * d]`. The sequences follow each other
/// along the first axis with no padding, with the given `lengths`. A sequence's result has the same
/// bits in any batch, and on any CPU.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let v = Tensor::new(&[[1f32], [3.], [7.]], &Device::Cpu)?;
/// let zeros = v.zeros_like()?;
/// let y = quantlane_candle::self_attention(&zeros, &zeros, &v, 1, &[2, 1])?;
/// assert_eq!(y.to_vec2::<f32>()?, [[2.0], [2.0], [7.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if the operands are not matrices of one shape, `heads` does
///   not divide their width, or `lengths` does not sum to their height.
/// - [`DType`](crate::ErrorKind::DType) if an operand is not f32.
/// - [`Gradient`](crate::ErrorKind::Gradient) if an operand tracks gradients.
pub fn self_attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    heads: usize,
    lengths: &[usize],
) -> Result<Tensor> {
    attend("self_attention", [q, k, v], None, |cx, [q, k, v], _| {
        quantlane::self_attention(cx, q, k, v, heads, lengths)
    })
}

/// `softmax(scale * q · kᵀ + bias) · v`, for f32 inference: causal, across two sequences, or with
/// fewer key heads. [`quantlane::attention`] gives the shapes.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{AttentionOptions, attention};
///
/// let v = Tensor::new(&[[1f32], [3.]], &Device::Cpu)?;
/// let (zeros, causal) = (v.zeros_like()?, AttentionOptions::new(1).with_causal(true));
/// let y = attention(&zeros, &zeros, &v, None, &[(2, 2)], causal)?;
/// assert_eq!(y.to_vec2::<f32>()?, [[1.0], [2.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`self_attention`], and [`Argument`](crate::ErrorKind::Argument) unless the scale is finite and
/// positive.
pub fn attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    bias: Option<&Tensor>,
    lengths: &[(usize, usize)],
    options: AttentionOptions,
) -> Result<Tensor> {
    attend("attention", [q, k, v], bias, |cx, [q, k, v], bias| {
        quantlane::attention(cx, q, k, v, bias, lengths, options)
    })
}

/// Runs `kernel` on the operands of attention.
pub(crate) fn attend(
    op: &'static str,
    [q, k, v]: [&Tensor; 3],
    bias: Option<&Tensor>,
    kernel: impl Fn(&Context, [&View<f32>; 3], Option<&View<f32>>) -> quantlane::Result<Array<f32>>,
) -> Result<Tensor> {
    lend(op, bias.map(|bias| ("bias", bias)).as_slice(), |bias| {
        apply_untracked(op, [("q", q), ("k", k), ("v", v)], |cx, [q, k, v]| {
            let bias = bias.first().map(|bias| bias.view()).transpose()?;
            kernel(cx, [&q.view()?, &k.view()?, &v.view()?], bias.as_ref()).map(Output::new)
        })
    })
}
