//! Subtraction of u8 and i16, giving i16.

use candle_core::{Result, Tensor};
use quantlane::Overflow;

use crate::bridge::{Output, dispatch};
use crate::custom_op::apply;

/// `a - b` as i16, for any pairing of u8 and i16, with NumPy broadcasting.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Overflow, widening_sub};
///
/// let a = Tensor::new(&[10u8, 255], &Device::Cpu)?;
/// let b = Tensor::new(&[20i16, -32768], &Device::Cpu)?;
/// assert_eq!(widening_sub(&a, &b, Overflow::Saturate)?.to_vec1::<i16>()?, [-10, 32767]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) for any other dtype, and
/// [`Shape`](crate::ErrorKind::Shape) if the operands do not broadcast.
pub fn widening_sub(a: &Tensor, b: &Tensor, overflow: Overflow) -> Result<Tensor> {
    apply("widening_sub", [("a", a), ("b", b)], |cx, [a, b]| {
        dispatch!(a: U8 | I16 => dispatch!(b: U8 | I16 => {
            quantlane::widening_sub(cx, a, b, overflow).map(Output::new)
        }))
    })
}
