//! Activations and softmaxes, by themselves.

use burn::tensor::Tensor;
use quantlane::{Activation, Array, Context, Result, View};
use quantlane_model::{run_norm, timed};

use crate::apply::lend;
use crate::backend::Burn;
use crate::halves::widen;

/// `activation(x)`, with the bits that a layer gives when it fuses that. It is for inference.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{Activation, activate};
///
/// let y = activate(Tensor::<1>::from_data([-4.0, 7.0], &Device::flex()), Activation::Relu6)?;
/// assert_eq!(y.into_data(), [0f32, 6.].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::activate`], [`DType`](crate::ErrorKind::DType) unless `x` is f32, f16 or bf16, and
/// [`Gradient`](crate::ErrorKind::Gradient) if it tracks gradients.
pub fn activate<const D: usize>(x: Tensor<D>, activation: Activation) -> Result<Tensor<D>> {
    unary("activate", x, |cx, x| {
        quantlane::activate(cx, x, activation)
    })
}

/// [`quantlane::softmax`] along `dim`, for inference, with the same bits on every CPU.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let y = quantlane_burn::softmax(Tensor::<2>::ones([2, 1], &Device::flex()), 0)?;
/// assert_eq!(y.into_data(), [[0.5f32], [0.5]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`activate`], and [`Shape`](crate::ErrorKind::Shape) if there is no such axis.
pub fn softmax<const D: usize>(x: Tensor<D>, dim: usize) -> Result<Tensor<D>> {
    unary("softmax", x, |cx, x| quantlane::softmax(cx, x, dim))
}

/// The logarithm of [`softmax`].
///
/// # Errors
/// As that.
pub fn log_softmax<const D: usize>(x: Tensor<D>, dim: usize) -> Result<Tensor<D>> {
    unary("log_softmax", x, |cx, x| quantlane::log_softmax(cx, x, dim))
}

/// Runs `kernel` on the floats `x`, for a result of their type.
pub(crate) fn unary<const D: usize>(
    op: &'static str,
    x: Tensor<D>,
    kernel: impl Fn(&Context, &View<f32>) -> Result<Array<f32>>,
) -> Result<Tensor<D>> {
    timed(|| run_norm::<Burn<D>>(op, x, kernel))
}

/// Lends `read` the floats `x` as f32, unless they track gradients.
pub(crate) fn with_view<const D: usize, R>(
    op: &'static str,
    name: &'static [&'static str; 1],
    x: Tensor<D>,
    mut read: impl FnMut(&View<f32>) -> Result<R>,
) -> Result<R> {
    lend(op, name, widen(op, name, x)?, |_, x| read(&x.view()?))
}
