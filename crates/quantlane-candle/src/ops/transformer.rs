//! The float steps between a transformer's quantized layers.

use candle_core::{Result, Tensor};
use quantlane::{Activation, Rope};

use super::pointwise::on_floats;
use crate::bridge::Output;
use crate::custom_op::apply_untracked;
use crate::halves::{narrow, widen};

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, along the last axis of `x`. For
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
/// - [`DType`](crate::ErrorKind::DType) if an operand is not f32, f16 or bf16.
/// - [`Gradient`](crate::ErrorKind::Gradient) if an operand tracks gradients.
pub fn layer_norm(x: &Tensor, weight: &Tensor, bias: &Tensor, epsilon: f64) -> Result<Tensor> {
    let op = "layer_norm";
    let [wide, weight, bias] =
        [("x", x), ("weight", weight), ("bias", bias)].map(|input| widen(op, input));
    let y = apply_untracked(
        op,
        [("x", &*wide?), ("weight", &*weight?), ("bias", &*bias?)],
        |cx, [x, weight, bias]| {
            quantlane::layer_norm(cx, &x.view()?, &weight.view()?, &bias.view()?, epsilon)
                .map(Output::new)
        },
    )?;
    narrow(op, y, x.dtype())
}

/// `x / sqrt(mean(x²) + epsilon) * weight`, in all else as [`layer_norm`].
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let [x, weight] = [[-2f32, 2.], [1., 3.]].map(|v| Tensor::new(&v, &Device::Cpu));
/// assert_eq!(quantlane_candle::rms_norm(&x?, &weight?, 0.0)?.to_vec1::<f32>()?, [-1.0, 3.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`layer_norm`].
pub fn rms_norm(x: &Tensor, weight: &Tensor, epsilon: f64) -> Result<Tensor> {
    let op = "rms_norm";
    let [wide, weight] = [("x", x), ("weight", weight)].map(|input| widen(op, input));
    let y = apply_untracked(
        op,
        [("x", &*wide?), ("weight", &*weight?)],
        |cx, [x, weight]| {
            quantlane::rms_norm(cx, &x.view()?, &weight.view()?, epsilon).map(Output::new)
        },
    )?;
    narrow(op, y, x.dtype())
}

/// Rotary positions for `x`, shaped `[tokens, heads * depth]`, whose first token has the position
/// `start`. It is for f32 inference, and [`quantlane::rope`] gives the arithmetic.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Rope, rope};
///
/// let x = Tensor::new(&[[1f32, 0.]], &Device::Cpu)?;
/// assert_eq!(rope(&x, &Rope::new(2, 10_000.0)?, 1)?.to_vec2::<f32>()?, [[0.540_302_3, 0.841_470_96]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// As [`quantlane::rope`], [`DType`](crate::ErrorKind::DType) unless `x` is f32, and
/// [`Gradient`](crate::ErrorKind::Gradient) if it tracks gradients.
pub fn rope(x: &Tensor, rope: &Rope, start: usize) -> Result<Tensor> {
    apply_untracked("rope", [("x", x)], |cx, [x]| {
        quantlane::rope(cx, &x.view()?, rope, start).map(Output::new)
    })
}

/// [`quantlane::rope_with_tables`]: rotary positions from a model's own cosines and sines, for inference.
///
/// # Errors
/// As that, and as [`activate`](crate::activate) for each operand.
pub fn rope_with_tables(
    x: &Tensor,
    cos: &Tensor,
    sin: &Tensor,
    interleaved: bool,
) -> Result<Tensor> {
    on_floats(
        "rope_with_tables",
        [("x", x), ("cos", cos), ("sin", sin)],
        |cx, [x, cos, sin]| quantlane::rope_with_tables(cx, x, cos, sin, interleaved),
    )
}

/// `activation(a) * b`, with NumPy broadcasting, for f32 inference.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Activation, gated_product};
///
/// let [a, b] = [[-1f32, 2.], [5., 5.]].map(|v| Tensor::new(&v, &Device::Cpu));
/// assert_eq!(gated_product(&a?, &b?, Activation::Relu)?.to_vec1::<f32>()?, [0.0, 10.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::gated_product`], [`DType`](crate::ErrorKind::DType) unless both are f32, and
/// [`Gradient`](crate::ErrorKind::Gradient) if one tracks gradients.
pub fn gated_product(a: &Tensor, b: &Tensor, activation: Activation) -> Result<Tensor> {
    apply_untracked("gated_product", [("a", a), ("b", b)], |cx, [a, b]| {
        quantlane::gated_product(cx, &a.view()?, &b.view()?, activation).map(Output::new)
    })
}
