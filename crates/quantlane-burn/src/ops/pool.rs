//! Pooling and enlarging of quantized images.

use burn::tensor::{Int, Tensor};
use quantlane::{Array, Context, Pool2dOptions, Quantized, Result, View};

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
    resample("max_pool2d", x, |cx, x| {
        quantlane::max_pool2d(cx, x, options)
    })
}

/// The mean of each window of `x`, rounded to its nearest code, in all else as [`max_pool2d`].
/// [`Pool2dOptions::count_padding`] says whether the padding counts.
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{Pool2dOptions, QParams, Quantized, avg_pool2d};
///
/// let pixels = [[[[1u8, 5, 2, 0], [3, 4, 9, 7]]]];
/// let codes = Tensor::<4, Int>::from_data(pixels, (&Device::flex(), DType::U8));
/// let y = avg_pool2d(Quantized::new(codes, QParams::u8(0.5, 0)?), Pool2dOptions::new([2, 2]))?;
/// assert_eq!(y.into_codes().into_data(), [[[[3u8, 4]]]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`max_pool2d`], and [`Shape`](crate::ErrorKind::Shape) for a window of more than 32,768 pixels.
pub fn avg_pool2d(
    x: Quantized<Tensor<4, Int>>,
    options: Pool2dOptions,
) -> Result<Quantized<Tensor<4, Int>>> {
    resample("avg_pool2d", x, |cx, x| {
        quantlane::avg_pool2d(cx, x, options)
    })
}

/// Resizes `x`, shaped `[n, c, h, w]`, to `size`, which is `[height, width]`. Row `y` of the result is
/// row `floor(y * h / height)` of `x`, and columns likewise.
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{QParams, Quantized, upsample_nearest2d};
///
/// let codes = Tensor::<4, Int>::from_data([[[[1u8, 2]]]], (&Device::flex(), DType::U8));
/// let y = upsample_nearest2d(Quantized::new(codes, QParams::u8(0.5, 0)?), [1, 3])?;
/// assert_eq!(y.into_codes().into_data(), [[[[1u8, 1, 2]]]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`global_avg_pool2d`].
pub fn upsample_nearest2d(
    x: Quantized<Tensor<4, Int>>,
    size: [usize; 2],
) -> Result<Quantized<Tensor<4, Int>>> {
    resample("upsample_nearest2d", x, |cx, x| {
        quantlane::upsample_nearest2d(cx, x, size)
    })
}

fn resample(
    op: &'static str,
    x: Quantized<Tensor<4, Int>>,
    kernel: impl Fn(&Context, &Quantized<View<u8>>) -> Result<Quantized<Array<u8>>>,
) -> Result<Quantized<Tensor<4, Int>>> {
    let params = *x.params();
    let codes = apply_unary(op, &["x"], x.into_codes(), |cx, x| {
        Ok(kernel(cx, &Quantized::new(x.view()?, params))?.into_codes())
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
