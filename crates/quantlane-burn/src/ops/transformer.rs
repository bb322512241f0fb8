//! The float steps between a transformer's quantized layers.

use burn::tensor::Tensor;
use quantlane::{Activation, Result, Rope};

use super::pointwise::{unary, with_view};
use crate::apply::{apply_kernel, apply_unary};
use crate::halves::{narrow, widen};

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, along the last axis of `x`. For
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
/// - [`DType`](crate::ErrorKind::DType) if an operand is not f32, f16 or bf16.
/// - [`Gradient`](crate::ErrorKind::Gradient) if an operand tracks gradients.
pub fn layer_norm<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<1>,
    bias: Tensor<1>,
    epsilon: f64,
) -> Result<Tensor<D>> {
    let (op, dtype) = ("layer_norm", x.dtype());
    let rest = [
        widen(op, &["weight"], weight)?.into_dispatch(),
        widen(op, &["bias"], bias)?.into_dispatch(),
    ];
    let y = apply_kernel(
        op,
        &["x", "weight", "bias"],
        widen(op, &["x"], x)?,
        rest,
        |cx, x, rest| {
            quantlane::layer_norm(cx, &x.view()?, &rest[0].view()?, &rest[1].view()?, epsilon)
        },
    )?;
    narrow(op, y, dtype)
}

/// `x / sqrt(mean(x²) + epsilon) * weight`, in all else as [`layer_norm`].
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let [x, weight] = [[-2f32, 2.], [1., 3.]].map(|v| Tensor::<1>::from_data(v, &Device::flex()));
/// assert_eq!(quantlane_burn::rms_norm(x, weight, 0.0)?.into_data(), [-1f32, 3.].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`layer_norm`].
pub fn rms_norm<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<1>,
    epsilon: f64,
) -> Result<Tensor<D>> {
    let (op, dtype) = ("rms_norm", x.dtype());
    let rest = [widen(op, &["weight"], weight)?.into_dispatch()];
    let y = apply_kernel(
        op,
        &["x", "weight"],
        widen(op, &["x"], x)?,
        rest,
        |cx, x, rest| quantlane::rms_norm(cx, &x.view()?, &rest[0].view()?, epsilon),
    )?;
    narrow(op, y, dtype)
}

/// Rotary positions for `x`, shaped `[tokens, heads * depth]`, whose first token has the position
/// `start`. It is for f32 inference, and [`quantlane::rope`] gives the arithmetic.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{Rope, rope};
///
/// let x = Tensor::<2>::from_data([[1f32, 0.]], &Device::flex());
/// assert_eq!(rope(x, &Rope::new(2, 10_000.0)?, 1)?.into_data(), [[0.540_302_3f32, 0.841_470_96]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::rope`], [`DType`](crate::ErrorKind::DType) unless `x` is f32, and
/// [`Gradient`](crate::ErrorKind::Gradient) if it tracks gradients.
pub fn rope(x: Tensor<2>, rope: &Rope, start: usize) -> Result<Tensor<2>> {
    apply_unary("rope", &["x"], x, |cx, x| {
        quantlane::rope(cx, &x.view()?, rope, start)
    })
}

/// [`quantlane::rope_with_tables`]: rotary positions from a model's own cosines and sines, for inference.
///
/// # Errors
/// As that, and as [`activate`](crate::activate) for each operand.
pub fn rope_with_tables<const D: usize, const T: usize>(
    x: Tensor<D>,
    cos: Tensor<T>,
    sin: Tensor<T>,
    interleaved: bool,
) -> Result<Tensor<D>> {
    let op = "rope_with_tables";
    with_view(op, &["cos"], cos, |cos| {
        with_view(op, &["sin"], sin.clone(), |sin| {
            unary(op, x.clone(), |cx, x| {
                quantlane::rope_with_tables(cx, x, cos, sin, interleaved)
            })
        })
    })
}

/// `activation(a) * b`, with NumPy broadcasting, for f32 inference.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{Activation, gated_product};
///
/// let [a, b] = [[-1f32, 2.], [5., 5.]].map(|v| Tensor::<1>::from_data(v, &Device::flex()));
/// assert_eq!(gated_product(a, b, Activation::Relu)?.into_data(), [0f32, 10.].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::gated_product`], [`DType`](crate::ErrorKind::DType) unless both are f32, and
/// [`Gradient`](crate::ErrorKind::Gradient) if one tracks gradients.
pub fn gated_product<const D: usize>(
    a: Tensor<D>,
    b: Tensor<D>,
    activation: Activation,
) -> Result<Tensor<D>> {
    apply_kernel(
        "gated_product",
        &["a", "b"],
        a,
        [b.into_dispatch()],
        |cx, a, rest| quantlane::gated_product(cx, &a.view()?, &rest[0].view()?, activation),
    )
}
