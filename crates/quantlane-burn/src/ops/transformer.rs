//! The float steps between a transformer's quantized layers.

use burn::tensor::Tensor;
use quantlane::Result;

use crate::apply::apply_kernel;

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, along the last axis of `x`. For f32
/// inference; unlike the built-in, it gives the same bits on every CPU.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let values = [[1f32, 3.], [1., 2.], [0., 10.]];
/// let [x, weight, bias] = values.map(|v| Tensor::<1>::from_data(v, &Device::flex()));
/// let y = quantlane_burn::layer_norm(x, weight, bias, 0.0)?;
/// assert_eq!(y.into_data(), [-1f32, 12.].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) unless `x` is `[.., n]`, and `weight` and `bias` are `[n]`.
/// - [`Argument`](crate::ErrorKind::Argument) if `epsilon` is negative or not finite.
/// - [`DType`](crate::ErrorKind::DType) if an operand is not f32.
/// - [`Gradient`](crate::ErrorKind::Gradient) if an operand tracks gradients.
pub fn layer_norm<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<1>,
    bias: Tensor<1>,
    epsilon: f64,
) -> Result<Tensor<D>> {
    let rest = [weight.into_dispatch(), bias.into_dispatch()];
    apply_kernel(
        "layer_norm",
        &["x", "weight", "bias"],
        x,
        rest,
        |cx, x, rest| {
            quantlane::layer_norm(cx, &x.view()?, &rest[0].view()?, &rest[1].view()?, epsilon)
        },
    )
}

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
    let rest = [k.into_dispatch(), v.into_dispatch()];
    apply_kernel(
        "self_attention",
        &["q", "k", "v"],
        q,
        rest,
        |cx, q, rest| {
            let (k, v) = (rest[0].view()?, rest[1].view()?);
            quantlane::self_attention(cx, &q.view()?, &k, &v, heads, lengths)
        },
    )
}
