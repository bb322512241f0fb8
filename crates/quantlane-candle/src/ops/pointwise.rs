//! Activations and softmaxes, by themselves.

use candle_core::shape::Dim;
use candle_core::{Result, Tensor};
use quantlane::{Activation, Array, Context, View};
use quantlane_model::timed;
use smallvec::SmallVec;

use crate::bridge::Output;
use crate::custom_op::{Named, apply_untracked};
use crate::halves::{narrow, widen};

/// `activation(x)`, with the bits that a layer gives when it fuses that. It is for inference.
///
/// [`Gelu`](Activation::Gelu) stands for `Tensor::gelu_erf`, and [`GeluTanh`](Activation::GeluTanh) for `Tensor::gelu`.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Activation, activate};
///
/// let y = activate(&Tensor::new(&[-4f32, 7.], &Device::Cpu)?, Activation::Relu6)?;
/// assert_eq!(y.to_vec1::<f32>()?, [0.0, 6.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::activate`], [`DType`](crate::ErrorKind::DType) unless `x` is f32, f16 or bf16, and
/// [`Gradient`](crate::ErrorKind::Gradient) if it tracks gradients.
pub fn activate(x: &Tensor, activation: Activation) -> Result<Tensor> {
    on_floats("activate", [("x", x)], |cx, [x]| {
        quantlane::activate(cx, x, activation)
    })
}

/// [`quantlane::softmax`] along `dim`, for inference, with the same bits on every CPU.
///
/// ```
/// use candle_core::{D, Device, Tensor};
///
/// let y = quantlane_candle::softmax(&Tensor::new(&[3f32, 3.], &Device::Cpu)?, D::Minus1)?;
/// assert_eq!(y.to_vec1::<f32>()?, [0.5, 0.5]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`activate`], and candle's own if there is no such axis.
pub fn softmax(x: &Tensor, dim: impl Dim) -> Result<Tensor> {
    let axis = dim.to_index(x.shape(), "softmax")?;
    on_floats("softmax", [("x", x)], |cx, [x]| {
        quantlane::softmax(cx, x, axis)
    })
}

/// The logarithm of [`softmax`].
///
/// # Errors
/// As that.
pub fn log_softmax(x: &Tensor, dim: impl Dim) -> Result<Tensor> {
    let axis = dim.to_index(x.shape(), "log_softmax")?;
    on_floats("log_softmax", [("x", x)], |cx, [x]| {
        quantlane::log_softmax(cx, x, axis)
    })
}

/// Runs `kernel` on untracked floats, for a result of the first one's type.
pub(crate) fn on_floats<const N: usize>(
    op: &'static str,
    inputs: [Named; N],
    kernel: impl Fn(&Context, [&View<f32>; N]) -> quantlane::Result<Array<f32>>,
) -> Result<Tensor> {
    timed(|| {
        let wide = inputs
            .iter()
            .map(|&input| widen(op, input))
            .collect::<Result<SmallVec<[_; 3]>>>()?;
        let y = apply_untracked::<N>(
            op,
            std::array::from_fn(|i| (inputs[i].0, &*wide[i])),
            |cx, operands| {
                let views = operands
                    .iter()
                    .map(|x| x.view())
                    .collect::<quantlane::Result<SmallVec<[_; 3]>>>()?;
                kernel(cx, std::array::from_fn(|i| &views[i])).map(Output::new)
            },
        );
        narrow(op, y?, inputs[0].1.dtype())
    })
}
