//! Means of float images, for a quantized model. A framework's sums would differ between CPUs.

use crate::array::Array;
use crate::buffer::reserved;
use crate::context::Context;
use crate::conv::window::Pool2dOptions;
use crate::error::{Result, bail};
use crate::layout::{Layout, Order};
use crate::to_vec::to_vec;
use crate::view::View;

/// Summed in order, in f64.
pub(super) fn channel_means(cx: &Context, x: &View<f32>) -> Result<Array<f32>> {
    let op = "global_avg_pool2d";
    let &[n, c, h @ (1..), w @ (1..)] = x.shape() else {
        bail!(
            Shape,
            op,
            "x has shape {:?}, not [n, c, h, w] with pixels",
            x.shape()
        );
    };
    let mean = |plane: &[f32]| plane.iter().copied().map(f64::from).sum::<f64>() / (h * w) as f64;
    let means = Vec::from_iter(
        to_vec(cx, op, x)?
            .chunks(h * w)
            .map(|plane| mean(plane) as f32),
    );
    let layout = Layout::covering(op, means.len(), &[n, c, 1, 1])?;
    Ok(Array::from_parts(means, layout))
}

/// Summed in order, in f64.
pub(super) fn window_means(
    cx: &Context,
    x: &View<f32>,
    options: Pool2dOptions,
) -> Result<Array<f32>> {
    let (op, shape) = ("avg_pool2d", x.shape());
    let (_, slides @ [down, across]) = options.floored(op, shape)?;
    let layout = Layout::dense(
        op,
        &[shape[0], shape[1], down.output, across.output],
        Order::RowMajor,
    )?;
    let mut means = reserved(op, layout.len())?;
    for plane in to_vec(cx, op, x)?.chunks(down.input * across.input) {
        for (y, x) in (0..down.output).flat_map(|y| (0..across.output).map(move |x| (y, x))) {
            let window = down
                .pixels(y)
                .flat_map(|row| &plane[row * across.input..][across.pixels(x)]);
            let count = options.counted(slides, 0, y) * options.counted(slides, 1, x);
            means.push((window.copied().map(f64::from).sum::<f64>() / count as f64) as f32);
        }
    }
    Ok(Array::from_parts(means, layout))
}
