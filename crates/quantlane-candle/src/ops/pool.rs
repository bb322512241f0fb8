//! Pooling and enlarging of quantized images.

use candle_core::{Result, Tensor};
use quantlane::{Array, Context, Pool2dOptions, Quantized, View};

use crate::bridge::Output;
use crate::custom_op::apply;

/// The largest code in each window of `x`, shaped `[n, c, h, w]`. The result keeps the parameters
/// of `x`, and is [channels-last](crate#layers).
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Pool2dOptions, QParams, Quantized, max_pool2d};
///
/// let codes = Tensor::new(&[[[[1u8, 5, 2, 0], [3, 4, 9, 7]]]], &Device::Cpu)?;
/// let y = max_pool2d(&Quantized::new(codes, QParams::u8(0.5, 0)?), Pool2dOptions::new([2, 2]))?;
/// assert_eq!(y.codes().flatten_all()?.to_vec1::<u8>()?, [5, 9]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// - [`DType`](crate::ErrorKind::DType) unless the codes and their parameters are u8.
/// - [`Shape`](crate::ErrorKind::Shape) if a window does not fit `x` or could lie wholly in the
///   padding, or a kernel or stride is 0.
pub fn max_pool2d(x: &Quantized<Tensor>, options: Pool2dOptions) -> Result<Quantized<Tensor>> {
    resample("max_pool2d", x, |cx, x| {
        quantlane::max_pool2d(cx, x, options)
    })
}

/// The mean of each window of `x`, rounded to its nearest code, in all else as [`max_pool2d`].
/// [`Pool2dOptions::count_padding`] says whether the padding counts.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Pool2dOptions, QParams, Quantized, avg_pool2d};
///
/// let codes = Tensor::new(&[[[[1u8, 5, 2, 0], [3, 4, 9, 7]]]], &Device::Cpu)?;
/// let y = avg_pool2d(&Quantized::new(codes, QParams::u8(0.5, 0)?), Pool2dOptions::new([2, 2]))?;
/// assert_eq!(y.codes().flatten_all()?.to_vec1::<u8>()?, [3, 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// As [`max_pool2d`], and [`Shape`](crate::ErrorKind::Shape) for a window of more than 32,768 pixels.
pub fn avg_pool2d(x: &Quantized<Tensor>, options: Pool2dOptions) -> Result<Quantized<Tensor>> {
    resample("avg_pool2d", x, |cx, x| {
        quantlane::avg_pool2d(cx, x, options)
    })
}

/// Resizes `x`, shaped `[n, c, h, w]`, to `size`, which is `[height, width]`. Row `y` of the result is
/// row `floor(y * h / height)` of `x`, and columns likewise.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{QParams, Quantized, upsample_nearest2d};
///
/// let x = Quantized::new(Tensor::new(&[[[[1u8, 2]]]], &Device::Cpu)?, QParams::u8(0.5, 0)?);
/// assert_eq!(upsample_nearest2d(&x, [1, 3])?.codes().flatten_all()?.to_vec1::<u8>()?, [1, 1, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// As [`global_avg_pool2d`].
pub fn upsample_nearest2d(x: &Quantized<Tensor>, size: [usize; 2]) -> Result<Quantized<Tensor>> {
    resample("upsample_nearest2d", x, |cx, x| {
        quantlane::upsample_nearest2d(cx, x, size)
    })
}

fn resample(
    op: &'static str,
    x: &Quantized<Tensor>,
    kernel: impl Fn(&Context, &Quantized<View<u8>>) -> quantlane::Result<Quantized<Array<u8>>>,
) -> Result<Quantized<Tensor>> {
    let params = *x.params();
    let codes = apply(op, [("x", x.codes())], |cx, [x]| {
        Ok(Output::new(
            kernel(cx, &Quantized::new(x.view()?, params))?.into_codes(),
        ))
    })?;
    Ok(Quantized::new(codes, params))
}

/// The mean value of each channel of `x`, shaped `[n, c, h, w]`, as `[n, c, 1, 1]`.
///
/// Codes are summed exactly. The mean is returned as f32, since it is far finer than their scale.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{QParams, Quantized, global_avg_pool2d};
///
/// let codes = Tensor::new(&[[[[10u8, 11], [12, 13]]]], &Device::Cpu)?;
/// let y = global_avg_pool2d(&Quantized::new(codes, QParams::u8(0.5, 10)?))?;
/// assert_eq!(y.flatten_all()?.to_vec1::<f32>()?, [0.75]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless the codes and their parameters are u8, and
/// [`Shape`](crate::ErrorKind::Shape) unless `x` is a batch of images with pixels.
pub fn global_avg_pool2d(x: &Quantized<Tensor>) -> Result<Tensor> {
    let params = *x.params();
    apply("global_avg_pool2d", [("x", x.codes())], |cx, [x]| {
        quantlane::global_avg_pool2d(cx, &Quantized::new(x.view()?, params)).map(Output::new)
    })
}
