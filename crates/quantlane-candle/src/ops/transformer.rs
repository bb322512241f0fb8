//! The float steps between a transformer's quantized layers.

use candle_core::{Result, Tensor};

use crate::bridge::Output;
use crate::custom_op::{apply, check_untracked};

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, along the last axis of `x`. For f32
/// inference; unlike the built-in, it gives the same bits on every CPU.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let [x, weight, bias] = [[1f32, 3.], [1., 2.], [0., 10.]].map(|v| Tensor::new(&v, &Device::Cpu));
/// let y = quantlane_candle::layer_norm(&x?, &weight?, &bias?, 0.0)?;
/// assert_eq!(y.to_vec1::<f32>()?, [-1.0, 12.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) unless `x` is `[.., n]`, and `weight` and `bias` are `[n]`.
/// - [`Argument`](crate::ErrorKind::Argument) if `epsilon` is negative or not finite.
/// - [`DType`](crate::ErrorKind::DType) if an operand is not f32.
/// - [`Gradient`](crate::ErrorKind::Gradient) if an operand tracks gradients.
pub fn layer_norm(x: &Tensor, weight: &Tensor, bias: &Tensor, epsilon: f64) -> Result<Tensor> {
    let (op, inputs) = ("layer_norm", [("x", x), ("weight", weight), ("bias", bias)]);
    inputs
        .into_iter()
        .try_for_each(|input| check_untracked(op, input))?;
    apply(op, inputs, |cx, [x, weight, bias]| {
        quantlane::layer_norm(cx, &x.view()?, &weight.view()?, &bias.view()?, epsilon)
            .map(Output::new)
    })
}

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
    let (op, inputs) = ("self_attention", [("q", q), ("k", k), ("v", v)]);
    inputs
        .into_iter()
        .try_for_each(|input| check_untracked(op, input))?;
    apply(op, inputs, |cx, [q, k, v]| {
        quantlane::self_attention(cx, &q.view()?, &k.view()?, &v.view()?, heads, lengths)
            .map(Output::new)
    })
}
