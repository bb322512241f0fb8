//! Pooling of quantized images.

use fearless_simd::prelude::*;
use fearless_simd::u16x32;

use crate::array::Array;
use crate::buffer::zeroed;
use crate::context::Context;
use crate::conv::window::{Conv2dOptions, Pool2dOptions, Slide};
use crate::error::{Result, bail};
use crate::input::{Activations, Images, Stack};
use crate::layout::{Layout, Order};
use crate::quantized::Quantized;
use crate::simd::{BLOCK, Codes, dispatch, partial};
use crate::view::View;

/// The largest code in each window of `x`, shaped `[n, c, h, w]`. The result keeps the parameters
/// of `x`, and is [channels-last](Array::is_channels_last).
///
/// ```
/// use quantlane::{Context, Pool2dOptions, QParams, Quantized, View};
///
/// let codes = View::new(&[1u8, 5, 2, 0, 3, 4, 9, 7], &[1, 1, 2, 4])?;
/// let x = Quantized::new(codes, QParams::u8(0.5, 0)?);
/// let y = quantlane::max_pool2d(&Context::new()?, &x, Pool2dOptions::new([2, 2]))?;
/// assert_eq!(y.into_codes().into_vec(), [5, 9]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if `x` does not have four axes, a window does not fit it or
///   could lie wholly in the padding, or a kernel or stride is 0.
/// - [`DType`](crate::ErrorKind::DType) if the parameters are not for u8.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn max_pool2d(
    cx: &Context,
    x: &Quantized<View<u8>>,
    options: Pool2dOptions,
) -> Result<Quantized<Array<u8>>> {
    let op = "max_pool2d";
    let [batch, channels, ..] = image_shape(op, x)?;
    let slides = max_pool_slides(x.codes.shape(), options)?;
    let layout = Layout::dense(
        op,
        &[batch, channels, slides[0].output, slides[1].output],
        Order::ChannelsLast,
    )?;
    let mut codes = zeroed(op, layout.len())?;
    let mut images = Images::new(op, Activations::quantized(op, x)?)?;

    let (height, row_len) = (slides[0].output, slides[1].output * channels);
    if !codes.is_empty() {
        images.for_each(cx, |numbers, stack| {
            let out = &mut codes[numbers.start * height * row_len..numbers.end * height * row_len];
            cx.try_share_chunks(cx.workers_for(stack.codes.len()), out, row_len, |row, out| {
                dispatch!(cx.level(), simd => max_row(simd, &stack, slides, (row / height, row % height), out));
                Ok(())
            })
        })?;
    }
    Ok(Quantized::new(Array::from_parts(codes, layout), x.params))
}

/// How the windows move down and across images of `shape`, if they fit.
pub(crate) fn max_pool_slides(shape: &[usize], options: Pool2dOptions) -> Result<[Slide; 2]> {
    let (
        op,
        Pool2dOptions {
            kernel,
            stride,
            padding,
        },
    ) = ("max_pool2d", options);
    if shape.len() != 4 {
        bail!(Shape, op, "x has shape {shape:?}, not [n, c, h, w]");
    }
    let window = Conv2dOptions::new()
        .with_stride(stride)
        .with_padding(padding);
    let slides = Slide::both(op, shape, kernel, &window)?;
    if (0..4).any(|side| padding[side] >= kernel[side % 2]) {
        bail!(
            Shape,
            op,
            "padding {padding:?} is not smaller than the kernel {kernel:?}"
        );
    }
    Ok(slides)
}

#[inline(always)]
fn max_row<S: Simd>(
    simd: S,
    stack: &Stack,
    [vertical, horizontal]: [Slide; 2],
    (image, y): (usize, usize),
    out: &mut [u8],
) {
    let ys = vertical.pixels(y);
    for x in 0..horizontal.output {
        let xs = horizontal.pixels(x);
        for channel in (0..stack.channels).step_by(BLOCK) {
            let mut max = Codes::splat(simd, 0);
            for y in ys.clone() {
                for x in xs.clone() {
                    max = max.max(partial::codes(
                        simd,
                        &stack.codes[stack.offset(image, y, x) + channel..],
                    ));
                }
            }
            // What spills past this pixel's channels is overwritten by the next pixel.
            partial::store_codes(max, &mut out[x * stack.channels + channel..]);
        }
    }
}

/// The mean value of each channel of `x`, shaped `[n, c, h, w]`, as `[n, c, 1, 1]`.
///
/// Codes are summed exactly. The mean is returned as f32, since it is far finer than their scale.
///
/// ```
/// use quantlane::{Context, QParams, Quantized, View};
///
/// let x = Quantized::new(View::new(&[10u8, 11, 12, 13], &[1, 1, 2, 2])?, QParams::u8(0.5, 10)?);
/// assert_eq!(quantlane::global_avg_pool2d(&Context::new()?, &x)?.into_vec(), [0.75]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if `x` does not have four axes, or has no pixels.
/// - [`DType`](crate::ErrorKind::DType) if the parameters are not for u8.
/// - [`Allocation`](crate::ErrorKind::Allocation) if an image or the result is too large.
pub fn global_avg_pool2d(cx: &Context, x: &Quantized<View<u8>>) -> Result<Array<f32>> {
    let op = "global_avg_pool2d";
    let [batch, channels, height, width] = image_shape(op, x)?;
    let mut means = zeroed(op, batch * channels)?;
    let mut images = Images::new(op, Activations::quantized(op, x)?)?;
    let (count, scale) = ((height * width) as f64, f64::from(x.params.scale()));
    if !means.is_empty() {
        images.for_each(cx, |numbers, stack| {
            let means = means[numbers.start * channels..].chunks_mut(channels);
            for (image, means) in stack.codes.chunks(height * width * channels).zip(means) {
                for (block, means) in means.chunks_mut(BLOCK).enumerate() {
                    let sums = dispatch!(cx.level(), simd => channel_sums(simd, &image[block * BLOCK..], channels));
                    for (mean, sum) in means.iter_mut().zip(sums) {
                        let centred = sum as f64 - count * f64::from(x.params.zero_point());
                        *mean = (centred * scale / count) as f32;
                    }
                }
            }
            Ok(())
        })?;
    }
    Ok(Array::from_parts(
        means,
        Layout::dense(op, &[batch, channels, 1, 1], Order::RowMajor)?,
    ))
}

/// The sums of a block of channels, which start `codes` and repeat every `channels`.
#[inline(always)]
fn channel_sums<S: Simd>(simd: S, codes: &[u8], channels: usize) -> [u64; BLOCK] {
    let (mut sums, pixels) = ([0; BLOCK], codes.len().div_ceil(channels));
    // 256 codes fit the narrow lanes.
    for first in (0..pixels).step_by(256) {
        let mut halves = [u16x32::splat(simd, 0); 2];
        for pixel in first..pixels.min(first + 256) {
            let (low, high) = partial::codes(simd, &codes[pixel * channels..]).widen();
            halves = [halves[0] + low, halves[1] + high];
        }
        for (sum, partial) in sums
            .iter_mut()
            .zip([halves[0].to_array(), halves[1].to_array()].as_flattened())
        {
            *sum += u64::from(*partial);
        }
    }
    sums
}

fn image_shape(op: &'static str, x: &Quantized<View<u8>>) -> Result<[usize; 4]> {
    match *x.codes.shape() {
        [n, c, h, w] if h > 0 && w > 0 => Ok([n, c, h, w]),
        _ => bail!(
            Shape,
            op,
            "x has shape {:?}, not [n, c, h, w] with pixels",
            x.codes.shape()
        ),
    }
}
