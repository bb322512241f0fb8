//! Enlarging quantized images.

use crate::array::Array;
use crate::buffer::{reserved, zeroed};
use crate::context::Context;
use crate::error::Result;
use crate::input::{Activations, Images};
use crate::layout::{Layout, Order};
use crate::quantized::Quantized;
use crate::simd::{BLOCK, dispatch, partial};
use crate::view::View;

use super::pool::image_shape;

/// Resizes `x`, shaped `[n, c, h, w]`, to `size`, which is `[height, width]`. Row `y` of the result is
/// row `floor(y * h / height)` of `x`, and columns likewise. The result keeps the parameters of `x`,
/// and is [channels-last](Array::is_channels_last).
///
/// ```
/// use quantlane::{Context, QParams, Quantized, View};
///
/// let x = Quantized::new(View::new(&[1u8, 2], &[1, 1, 1, 2])?, QParams::u8(0.5, 0)?);
/// let y = quantlane::upsample_nearest2d(&Context::new()?, &x, [2, 3])?;
/// assert_eq!(y.into_codes().into_vec(), [1, 1, 2, 1, 1, 2]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// As [`global_avg_pool2d`](crate::global_avg_pool2d).
pub fn upsample_nearest2d(
    cx: &Context,
    x: &Quantized<View<u8>>,
    size @ [height, width]: [usize; 2],
) -> Result<Quantized<Array<u8>>> {
    let op = "upsample_nearest2d";
    let [batch, channels, old @ ..] = image_shape(op, x)?;
    let layout = Layout::dense(op, &[batch, channels, height, width], Order::ChannelsLast)?;
    let mut codes = zeroed(op, layout.len())?;
    let mut images = Images::new(op, Activations::quantized(op, x)?)?;
    if !codes.is_empty() {
        let source = |axis: usize, i: usize| nearest(i, old[axis], size[axis]);
        let (row_len, mut columns) = (width * channels, reserved(op, width)?);
        columns.extend((0..width).map(|x| source(1, x) * channels));
        images.for_each(cx, |numbers, nhwc| {
            let out = &mut codes[numbers.start * height * row_len..numbers.end * height * row_len];
            cx.try_share_chunks(cx.workers_for(out.len()), out, row_len, |row, out| {
                let line = &nhwc.codes[nhwc.offset(row / height, source(0, row % height), 0)..];
                dispatch!(cx.level(), simd => {
                    for (x, from) in columns.iter().enumerate() {
                        for channel in (0..channels).step_by(BLOCK) {
                            // What spills past this pixel's channels is overwritten by the next pixel.
                            let block = partial::codes(simd, &line[from + channel..]);
                            partial::store_codes(block, &mut out[x * channels + channel..]);
                        }
                    }
                });
                Ok(())
            })
        })?;
    }
    Ok(Quantized::new(Array::from_parts(codes, layout), x.params))
}

/// The one of `old` places that place `i` of `new` is taken from.
pub(crate) fn nearest(i: usize, old: usize, new: usize) -> usize {
    (i as u128 * old as u128 / new as u128) as usize
}
