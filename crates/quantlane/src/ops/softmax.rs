//! The softmax, and its logarithm.

use crate::array::Array;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::softmax::{Form, softmax_along};
use crate::view::View;

/// `exp(x - max) / sum(exp(x - max))` along `axis`, with the same bits on every CPU.
///
/// A term under `exp(-60)` of the greatest is 0. As in the frameworks, a row gives NaN if it holds
/// NaN or `inf`, or `-inf` alone.
///
/// ```
/// use quantlane::{Context, View};
///
/// let x = View::from(&[3.0f32, f32::NEG_INFINITY, 3.0]);
/// assert_eq!(quantlane::softmax(&Context::new()?, &x, 0)?.into_vec(), [0.5, 0.0, 0.5]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if `x` has no such axis.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn softmax(cx: &Context, x: &View<f32>, axis: usize) -> Result<Array<f32>> {
    run(cx, "softmax", x, axis, Form::Plain)
}

/// `x - max - ln(sum(exp(x - max)))` along `axis`, in all else as [`softmax`].
///
/// ```
/// use quantlane::{Context, View};
///
/// let y = quantlane::log_softmax(&Context::new()?, &View::from(&[3.0f32, 3.0]), 0)?;
/// assert_eq!(y.into_vec(), [-std::f32::consts::LN_2; 2]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// As [`softmax`].
pub fn log_softmax(cx: &Context, x: &View<f32>, axis: usize) -> Result<Array<f32>> {
    run(cx, "log_softmax", x, axis, Form::Log)
}

fn run(
    cx: &Context,
    op: &'static str,
    x: &View<f32>,
    axis: usize,
    form: Form,
) -> Result<Array<f32>> {
    if axis >= x.shape().len() {
        bail!(
            Shape,
            op,
            "x has shape {:?}, with no axis {axis}",
            x.shape()
        );
    }
    Array::collect(|out| softmax_along(cx, op, x, axis, form, out))
}
