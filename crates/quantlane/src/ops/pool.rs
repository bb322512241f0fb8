//! Pooling of quantized images.

use fearless_simd::prelude::*;
use fearless_simd::u16x32;

use crate::array::Array;
use crate::buffer::zeroed;
use crate::context::Context;
use crate::conv::window::{Pool2dOptions, Slide};
use crate::error::{Result, bail};
use crate::input::{Activations, Images, NhwcImages};
use crate::layout::{Layout, Order};
use crate::quantized::Quantized;
use crate::simd::{BLOCK, Byte, Codes, Floats, Ints, dispatch, four, partial, round_to_i32};
use crate::view::View;

/// Up to here f32 holds a window's sum, and its quotient is a tie only if the true one is.
const MAX_WINDOW: usize = 32_768;

impl Pool2dOptions {
    /// The most pixels that a window of [`avg_pool2d`] may have.
    #[doc(hidden)]
    pub const MAX_AVERAGED: usize = MAX_WINDOW;
}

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
    pool(
        cx,
        "max_pool2d",
        x,
        options,
        &|stack, slides, place, out| {
            dispatch!(cx.level(), simd => max_row(simd, stack, slides, place, out));
        },
    )
}

/// The mean of each window of `x`, shaped `[n, c, h, w]`. The result keeps the parameters of `x`, and
/// is [channels-last](Array::is_channels_last).
///
/// With `count` pixels, a code is `round(sum(code - zero_point) / count) + zero_point`, exactly, with
/// ties to even. [`Pool2dOptions::count_padding`] says whether the padding is among them.
///
/// ```
/// use quantlane::{Context, Pool2dOptions, QParams, Quantized, View};
///
/// let codes = View::new(&[1u8, 5, 2, 0, 3, 4, 9, 7], &[1, 1, 2, 4])?;
/// let x = Quantized::new(codes, QParams::u8(0.5, 0)?);
/// let y = quantlane::avg_pool2d(&Context::new()?, &x, Pool2dOptions::new([2, 2]))?;
/// assert_eq!(y.into_codes().into_vec(), [3, 4]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// As [`max_pool2d`], and [`Shape`](crate::ErrorKind::Shape) for a window of more than 32,768 pixels.
pub fn avg_pool2d(
    cx: &Context,
    x: &Quantized<View<u8>>,
    options: Pool2dOptions,
) -> Result<Quantized<Array<u8>>> {
    let (op, kernel) = ("avg_pool2d", options.kernel);
    if kernel[0].saturating_mul(kernel[1]) > MAX_WINDOW {
        bail!(
            Shape,
            op,
            "the kernel {kernel:?} has more than {MAX_WINDOW} pixels"
        );
    }
    pool(cx, op, x, options, &|stack, slides, place, out| {
        dispatch!(cx.level(), simd => mean_row(simd, stack, slides, place, (options, x.params.zero_point()), out));
    })
}

/// Writes one row of the result, given its image and its number there.
type Row<'a> = &'a (dyn Fn(&NhwcImages, [Slide; 2], (usize, usize), &mut [u8]) + Sync);

fn pool(
    cx: &Context,
    op: &'static str,
    x: &Quantized<View<u8>>,
    options: Pool2dOptions,
    write: Row,
) -> Result<Quantized<Array<u8>>> {
    let [batch, channels, ..] = image_shape(op, x)?;
    let (_, slides) = options.floored(op, x.codes.shape())?;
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
            cx.try_share_chunks(
                cx.workers_for(stack.codes.len()),
                out,
                row_len,
                |row, out| {
                    write(&stack, slides, (row / height, row % height), out);
                    Ok(())
                },
            )
        })?;
    }
    Ok(Quantized::new(Array::from_parts(codes, layout), x.params))
}

#[inline(always)]
fn mean_row<S: Simd>(
    simd: S,
    stack: &NhwcImages,
    slides: [Slide; 2],
    (image, y): (usize, usize),
    (options, zero): (Pool2dOptions, i32),
    out: &mut [u8],
) {
    let counted = |axis, position| options.counted(slides, axis, position);
    let ys = slides[0].pixels(y);
    for x in 0..slides[1].output {
        let (xs, count) = (slides[1].pixels(x), (counted(0, y) * counted(1, x)) as f32);
        for channel in (0..stack.channels).step_by(BLOCK) {
            let mut sums = [Ints::splat(simd, -zero * (ys.len() * xs.len()) as i32); 4];
            for y in ys.clone() {
                // 256 codes fit the narrow lanes.
                for first in xs.clone().step_by(256) {
                    let mut halves = [u16x32::splat(simd, 0); 2];
                    for x in first..xs.end.min(first + 256) {
                        let from = &stack.codes[stack.offset(image, y, x) + channel..];
                        let (low, high) = partial::codes(simd, from).widen();
                        halves = [halves[0] + low, halves[1] + high];
                    }
                    let ((a, b), (c, d)) = (halves[0].widen(), halves[1].widen());
                    sums = four!(|i| sums[i] + [a, b, c, d][i].bitcast::<Ints<S>>());
                }
            }
            let means = four!(|i| round_to_i32(simd, sums[i].to_float::<Floats<S>>() / count));
            // What spills past this pixel's channels is overwritten by the next pixel.
            partial::store_codes(
                u8::saturate(simd, means, zero),
                &mut out[x * stack.channels + channel..],
            );
        }
    }
}

#[inline(always)]
fn max_row<S: Simd>(
    simd: S,
    stack: &NhwcImages,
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

pub(super) fn image_shape(op: &'static str, x: &Quantized<View<u8>>) -> Result<[usize; 4]> {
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
