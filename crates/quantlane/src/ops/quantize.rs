//! Conversion between f32 and codes.

use crate::array::Array;
use crate::context::Context;
use crate::convert::{decode, encode};
use crate::element::Code;
use crate::error::Result;
use crate::quantized::{Quantization, Quantized};
use crate::view::{View, ViewMut};

/// `clamp(round(x / scale) + zero_point)`, by true division. NaN gives the zero point.
///
/// ```
/// use quantlane::{Context, QParams, View};
///
/// let x = View::from(&[0.125f32, 0.375, 1e9]);
/// let q = quantlane::quantize::<u8, _>(&Context::new()?, &x, QParams::u8(0.25, 11)?)?;
/// assert_eq!(q.into_codes().into_vec(), [11, 13, 255]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) if `params` is not for `T`,
/// [`Shape`](crate::ErrorKind::Shape) if per-axis parameters do not fit `x`, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn quantize<T: Code, P: Quantization>(
    cx: &Context,
    x: &View<f32>,
    params: P,
) -> Result<Quantized<Array<T>, P>> {
    let codes = Array::collect(|out| encode(cx, x.source(), params.granularity(), out))?;
    Ok(Quantized::new(codes, params))
}

/// [`quantize`], with the codes going into `out`.
///
/// # Errors
/// As [`quantize`], and [`Shape`](crate::ErrorKind::Shape) if `out` is not shaped like `x`.
pub fn quantize_into<T: Code, P: Quantization>(
    cx: &Context,
    x: &View<f32>,
    params: P,
    out: &mut ViewMut<T>,
) -> Result<()> {
    encode(cx, x.source(), params.granularity(), out)
}

/// `(code - zero_point) * scale`.
///
/// ```
/// use quantlane::{Context, QParams, Quantized, View};
///
/// let x = Quantized::new(View::from(&[-128i8, 2]), QParams::i8(0.5, -2)?);
/// assert_eq!(quantlane::dequantize(&Context::new()?, &x)?.into_vec(), [-63.0, 2.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// As [`quantize`].
pub fn dequantize<T: Code, P: Quantization>(
    cx: &Context,
    x: &Quantized<View<T>, P>,
) -> Result<Array<f32>> {
    Array::collect(|out| decode(cx, x.codes.source(), x.params.granularity(), out))
}

/// [`dequantize`], into `out`.
///
/// # Errors
/// As [`quantize_into`].
pub fn dequantize_into<T: Code, P: Quantization>(
    cx: &Context,
    x: &Quantized<View<T>, P>,
    out: &mut ViewMut<f32>,
) -> Result<()> {
    decode(cx, x.codes.source(), x.params.granularity(), out)
}
