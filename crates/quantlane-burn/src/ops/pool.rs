//! Pooling of quantized images.

use burn::tensor::{Int, Tensor};
use quantlane::{Pool2dOptions, Quantized, Result};

use crate::apply::apply_unary;

/// The largest code in each window of `x`, shaped `[n, c, h, w]`. The result keeps the parameters
/// of `x`, and is [channels-last](crate#layers).
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{Pool2dOptions, QParams, Quantized, max_pool2d};
///
/// let pixels = [[[[1u8, 5, 2, 0], [3, 4, 9, 7]]]];
/// let codes = Tensor::<4, Int>::from_data(pixels, (&Device::flex(), DType::U8));
/// let y = max_pool2d(Quantized::new(codes, QParams::u8(0.5, 0)?), Pool2dOptions::new([2, 2]))?;
/// assert_eq!(y.into_codes().into_data(), [[[[5u8, 9]]]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// - [`DType`](crate::ErrorKind::DType) unless the codes and their parameters are u8.
/// - [`Shape`](crate::ErrorKind::Shape) if a window does not fit `x` or could lie wholly in the
///   padding, or a kernel or stride is 0.
pub fn max_pool2d(
    x: Quantized<Tensor<4, Int>>,
    options: Pool2dOptions,
) -> Result<Quantized<Tensor<4, Int>>> {
    let params = *x.params();
    let codes = apply_unary("max_pool2d", &["x"], x.into_codes(), |cx, x| {
        let y = quantlane::max_pool2d(cx, &Quantized::new(x.view()?, params), options)?;
        Ok(y.into_codes())
    })?;
    Ok(Quantized::new(codes, params))
}

/// The mean value of each channel of `x`, shaped `[n, c, h, w]`, as `[n, c, 1, 1]`.
///
/// Codes are summed exactly. The mean is returned as f32, since it is far finer than their scale.
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{QParams, Quantized, global_avg_pool2d};
///
/// let pixels = [[[[10u8, 11], [12, 13]]]];
/// let codes = Tensor::<4, Int>::from_data(pixels, (&Device::flex(), DType::U8));
/// let y = global_avg_pool2d(Quantized::new(codes, QParams::u8(0.5, 10)?))?;
/// assert_eq!(y.into_data(), [[[[0.75f32]]]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless the codes and their parameters are u8, and
/// [`Shape`](crate::ErrorKind::Shape) unless `x` is a batch of images with pixels.
pub fn global_avg_pool2d(x: Quantized<Tensor<4, Int>>) -> Result<Tensor<4>> {
    let params = *x.params();
    apply_unary("global_avg_pool2d", &["x"], x.into_codes(), |cx, x| {
        quantlane::global_avg_pool2d(cx, &Quantized::new(x.view()?, params))
    })
}
