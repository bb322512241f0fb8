//! An activation by itself.

use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::error::Result;
use crate::layout::Order;
use crate::ops::gated::Gate;
use crate::strided;
use crate::view::View;

/// `activation(x)`, with the bits that a layer gives when it fuses that. A
/// [channels-last](Array::is_channels_last) input gives a result in that order.
///
/// ```
/// use quantlane::{Activation, Context, View};
///
/// let y = quantlane::activate(&Context::new()?, &View::from(&[-4.0f32, 0.0, 7.0]), Activation::HardSwish)?;
/// assert_eq!(y.into_vec(), [0.0, 0.0, 7.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Argument`](crate::ErrorKind::Argument) if a slope is not finite.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn activate(cx: &Context, x: &View<f32>, activation: Activation) -> Result<Array<f32>> {
    let op = "activate";
    activation.check(op)?;
    // A product with 1 changes no bit, and spares a second copy of every activation's code.
    let (one, order) = (
        View::new(&[1.0f32], &[])?,
        Order::following(x.shape(), &[x.parts().1]),
    );
    let operands = [x.source(), one.source()];
    Array::collect(|out| strided::zip(cx, op, (x.shape(), order), operands, Gate(activation), out))
}
