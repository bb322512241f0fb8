//! Conversion between f32 and codes.

use candle_core::{Result, Tensor};
use quantlane::{Quantization, Quantized};

use crate::bridge::Output;
use crate::custom_op::{apply, check_untracked};

/// `clamp(round(x / scale) + zero_point)` as u8, with ties to even. NaN gives the zero point.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{QParams, quantize};
///
/// let x = Tensor::new(&[0.125f32, 0.375, 1e9], &Device::Cpu)?;
/// let q = quantize(&x, QParams::u8(0.25, 11)?)?;
/// assert_eq!(q.codes().to_vec1::<u8>()?, [11, 13, 255]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// - [`DType`](crate::ErrorKind::DType) unless `x` is f32 and `params` is for u8.
/// - [`Shape`](crate::ErrorKind::Shape) if per-axis parameters do not fit `x`.
/// - [`Gradient`](crate::ErrorKind::Gradient) if `x` tracks gradients, which codes cannot carry.
pub fn quantize<P: Quantization>(x: &Tensor, params: P) -> Result<Quantized<Tensor, P>> {
    check_untracked("quantize", ("x", x))?;
    let codes = apply("quantize", [("x", x)], |cx, [x]| {
        let codes = quantlane::quantize::<u8, P>(cx, &x.view()?, params.clone())?.into_codes();
        Ok(Output::new(codes))
    })?;
    Ok(Quantized::new(codes, params))
}

/// `(code - zero_point) * scale`, as f32.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{QParams, Quantized, dequantize};
///
/// let q = Quantized::new(Tensor::new(&[6u8, 11], &Device::Cpu)?, QParams::u8(0.5, 10)?);
/// assert_eq!(dequantize(&q)?.to_vec1::<f32>()?, [-2.0, 0.5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless the codes and their parameters are u8, and
/// [`Shape`](crate::ErrorKind::Shape) if per-axis parameters do not fit the codes.
pub fn dequantize<P: Quantization>(x: &Quantized<Tensor, P>) -> Result<Tensor> {
    apply("dequantize", [("x", x.codes())], |cx, [codes]| {
        let x = Quantized::new(codes.view::<u8>()?, x.params().clone());
        quantlane::dequantize(cx, &x).map(Output::new)
    })
}
