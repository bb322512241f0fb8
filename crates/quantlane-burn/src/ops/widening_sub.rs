//! Subtraction of u8 and i16, giving i16.

use burn::tensor::{Int, Tensor};
use quantlane::{Overflow, Result};

use crate::apply::apply_kernel;
use crate::operand::with_element;

/// `a - b` as i16, for any pairing of u8 and i16. Axes of length 1 broadcast, on both sides.
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{Overflow, widening_sub};
///
/// let device = Device::flex();
/// let a = Tensor::<1, Int>::from_data([10u8, 255], (&device, DType::U8));
/// let b = Tensor::<1, Int>::from_data([20i16, -32768], (&device, DType::I16));
/// assert_eq!(widening_sub(a, b, Overflow::Saturate)?.into_data(), [-10i16, 32767].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless each operand is u8 or i16, and
/// [`Shape`](crate::ErrorKind::Shape) if they do not broadcast.
pub fn widening_sub<const D: usize>(
    a: Tensor<D, Int>,
    b: Tensor<D, Int>,
    overflow: Overflow,
) -> Result<Tensor<D, Int>> {
    let rest = [b.into_dispatch()];
    apply_kernel("widening_sub", &["a", "b"], a, rest, |cx, a, rest| {
        let b = &rest[0];
        with_element!(a, A in [u8, i16] => with_element!(b, B in [u8, i16] => {
            quantlane::widening_sub(cx, &a.view::<A>()?, &b.view::<B>()?, overflow)
        }))
    })
}
