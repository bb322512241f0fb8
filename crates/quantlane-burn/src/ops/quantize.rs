//! Conversion between f32 and codes.

use burn::tensor::{Int, Tensor};
use quantlane::{CodeType, Context, Quantization, Quantized, Result};

use crate::apply::apply;
use crate::operand::{Operand, with_element};
use crate::operation::Operation;

/// `clamp(round(x / scale) + zero_point)`, by true division, with ties to even. NaN gives the zero
/// point.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{QParams, quantize};
///
/// let x = Tensor::<1>::from_data([0.125, 0.375, 1e9], &Device::flex());
/// let q = quantize(x, QParams::u8(0.25, 11)?)?;
/// assert_eq!(q.into_codes().into_data(), [11u8, 13, 255].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// - [`DType`](crate::ErrorKind::DType) unless `x` is f32.
/// - [`Shape`](crate::ErrorKind::Shape) if per-axis parameters do not fit it.
/// - [`Gradient`](crate::ErrorKind::Gradient) if it tracks gradients, which codes cannot carry.
pub fn quantize<const D: usize, P: Quantization>(
    x: Tensor<D>,
    params: P,
) -> Result<Quantized<Tensor<D, Int>, P>> {
    let op = Quantize(params);
    Ok(Quantized::new(apply(&op, x, [])?, op.0))
}

/// `(code - zero_point) * scale`, as f32.
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{QParams, Quantized, dequantize};
///
/// let codes = Tensor::<1, Int>::from_data([-128i8, 2], (&Device::flex(), DType::I8));
/// let x = dequantize(Quantized::new(codes, QParams::i8(0.5, -2)?))?;
/// assert_eq!(x.into_data(), [-63.0f32, 2.0].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless the codes are of their parameters' type, and
/// [`Shape`](crate::ErrorKind::Shape) if per-axis parameters do not fit them.
pub fn dequantize<const D: usize, P: Quantization>(
    x: Quantized<Tensor<D, Int>, P>,
) -> Result<Tensor<D>> {
    apply(&Dequantize(x.params().clone()), x.into_codes(), [])
}

struct Quantize<P>(P);

impl<P: Quantization> Operation for Quantize<P> {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        ("quantize", &["x"])
    }

    fn forward(&self, cx: &Context, x: &mut Operand, _: &[Operand]) -> Result<()> {
        let params = self.0.clone();
        if params.code_type() == CodeType::U8 {
            let y = quantlane::quantize::<u8, P>(cx, &x.view()?, params);
            y.map(|y| x.adopt(y.into_codes()))
        } else {
            let y = quantlane::quantize::<i8, P>(cx, &x.view()?, params);
            y.map(|y| x.adopt(y.into_codes()))
        }
    }
}

struct Dequantize<P>(P);

impl<P: Quantization> Operation for Dequantize<P> {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        ("dequantize", &["x"])
    }

    fn forward(&self, cx: &Context, x: &mut Operand, _: &[Operand]) -> Result<()> {
        let y = with_element!(x, T in [u8, i8] => {
            quantlane::dequantize(cx, &Quantized::new(x.view::<T>()?, self.0.clone()))
        });
        y.map(|y| x.adopt(y))
    }
}
