//! Attention.

use burn::tensor::Tensor;
use quantlane::{Array, AttentionOptions, Context, Result, View};

use crate::apply::{apply_kernel, lend};

/// `softmax(q · kᵀ / sqrt(d)) · v` for each head of each sequence, for f32 inference.
///
/// All three operands, and the result, are `[tokens, heads * d]`. The sequences follow each other
/// along the first axis with no padding, with the given `lengths`. A sequence's result has the same
/// bits in any batch, and on any CPU.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let v = Tensor::<2>::from_data([[1f32], [3.], [7.]], &Device::flex());
/// let y = quantlane_burn::self_attention(v.zeros_like(), v.zeros_like(), v, 1, &[2, 1])?;
/// assert_eq!(y.into_data(), [[2f32], [2.], [7.]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if the operands differ in shape, `heads` does not divide
///   their width, or `lengths` does not sum to their height.
/// - [`DType`](crate::ErrorKind::DType) if an operand is not f32.
/// - [`Gradient`](crate::ErrorKind::Gradient) if an operand tracks gradients.
pub fn self_attention(
    q: Tensor<2>,
    k: Tensor<2>,
    v: Tensor<2>,
    heads: usize,
    lengths: &[usize],
) -> Result<Tensor<2>> {
    attend("self_attention", [q, k, v], None, |cx, [q, k, v], _| {
        quantlane::self_attention(cx, q, k, v, heads, lengths)
    })
}

/// `softmax(scale * q · kᵀ + bias) · v`, for f32 inference: causal, across two sequences, or with
/// fewer key heads. [`quantlane::attention`] gives the shapes.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{AttentionOptions, attention};
///
/// let v = Tensor::<2>::from_data([[1f32], [3.]], &Device::flex());
/// let causal = AttentionOptions::new(1).with_causal(true);
/// let y = attention(v.zeros_like(), v.zeros_like(), v, None, &[(2, 2)], causal)?;
/// assert_eq!(y.into_data(), [[1f32], [2.]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`self_attention`], and [`Argument`](crate::ErrorKind::Argument) unless the scale is finite and
/// positive.
pub fn attention(
    q: Tensor<2>,
    k: Tensor<2>,
    v: Tensor<2>,
    bias: Option<Tensor<3>>,
    lengths: &[(usize, usize)],
    options: AttentionOptions,
) -> Result<Tensor<2>> {
    attend("attention", [q, k, v], bias, |cx, [q, k, v], bias| {
        quantlane::attention(cx, q, k, v, bias, lengths, options)
    })
}

/// Runs `kernel` on the operands of attention. A tracked one is refused only after it has run.
pub(crate) fn attend(
    op: &'static str,
    [q, k, v]: [Tensor<2>; 3],
    bias: Option<Tensor<3>>,
    kernel: impl Fn(&Context, [&View<f32>; 3], Option<&View<f32>>) -> Result<Array<f32>>,
) -> Result<Tensor<2>> {
    let run = |[q, k, v]: [Tensor<2>; 3], bias: Option<&View<f32>>| {
        apply_kernel(
            op,
            &["q", "k", "v"],
            q,
            [k.into_dispatch(), v.into_dispatch()],
            |cx, q, rest| kernel(cx, [&q.view()?, &rest[0].view()?, &rest[1].view()?], bias),
        )
    };
    match bias {
        None => run([q, k, v], None),
        Some(bias) => lend(op, &["bias"], bias, |_, bias| {
            run([&q, &k, &v].map(Tensor::clone), Some(&bias.view()?))
        }),
    }
}
