//! The kernels of the norms that work on channels, which may be first or last in memory.

use std::borrow::Cow;

use crate::activation::Activation;
use crate::array::Array;
use crate::buffer::{collected, zeroed};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::layout::{Layout, Order};
use crate::simd::{LANES, dispatch};
use crate::to_vec::to_vec;
use crate::view::View;

/// The floats that are written and then activated while they are in the L1 cache.
const RUN: usize = 2048;

/// `(x - mean) * factor + bias`.
#[derive(Clone, Copy)]
pub(crate) struct Affine {
    pub(crate) mean: f32,
    pub(crate) factor: f32,
    pub(crate) bias: f32,
}

/// A tensor shaped `[n, c, ..]`, with no gaps.
pub(crate) struct Channels<'a> {
    values: Cow<'a, [f32]>,
    layout: Layout,
    channels: usize,
    pixels: usize,
    /// Whether a pixel's channels are adjacent.
    last: bool,
}

impl<'a> Channels<'a> {
    /// Panics unless `x` has two axes or more.
    pub(crate) fn new(cx: &Context, op: &'static str, x: &View<'a, f32>) -> Result<Self> {
        let ((data, own), shape) = (x.parts(), x.shape());
        let order = Order::following(shape, &[own]);
        let mut layout = Layout::dense(op, shape, order)?;
        let is_dense = own.slices_match(&layout.strides)
            && (shape[0] == 1 || own.strides[0] == layout.strides[0]);
        let values = if is_dense && own.len() > 0 {
            Cow::Borrowed(&data[own.offset..][..own.len()])
        } else {
            layout = Layout::dense(op, shape, Order::RowMajor)?;
            Cow::Owned(to_vec(cx, op, x)?)
        };
        let pixels = shape[2..].iter().product();
        let last = pixels == 1 || !layout.is_row_major();
        Ok(Self {
            values,
            layout,
            channels: shape[1],
            pixels,
            last,
        })
    }

    /// The mean and the variance of each run of `group` channels, in each image.
    pub(crate) fn moments(
        &self,
        cx: &Context,
        op: &'static str,
        group: usize,
    ) -> Result<Vec<(f32, f64)>> {
        if self.values.is_empty() {
            return Ok(Vec::new());
        }
        let count = (group * self.pixels) as f64;
        let mean = |sums: &[f64]| sums.iter().sum::<f64>() / count;
        let mut centres = zeroed(op, self.values.len() / self.pixels)?;
        let sums = self.sums(cx, op, &centres, |x| x)?;
        for (centres, sums) in centres.chunks_mut(group).zip(sums.chunks(group)) {
            centres.fill(mean(sums) as f32);
        }
        // Two passes, since the mean of squares loses the variance when the mean is large.
        let squares = self.sums(cx, op, &centres, |x| x * x)?;
        let groups = centres.chunks(group).zip(squares.chunks(group));
        collected(
            op,
            groups.map(|(centres, squares)| (centres[0], mean(squares))),
        )
    }

    /// The sum of `term(x - centre)` over each channel of each image. In either order of memory, pixel `p`
    /// is summed in f32 with the others of its span that have the same `p % LANES`, and those sums in f64.
    fn sums(
        &self,
        cx: &Context,
        op: &'static str,
        all_centres: &[f32],
        term: impl Fn(f32) -> f32 + Sync,
    ) -> Result<Vec<f64>> {
        const SPAN: usize = 256 * LANES;
        let (mut totals, workers) = (
            zeroed(op, all_centres.len())?,
            cx.workers_for(size_of_val(&*self.values)),
        );
        // A task is one channel, or with channels last one image.
        let width = if self.last { self.channels } else { 1 };
        cx.try_share_chunks(workers, &mut totals, width, |task, totals: &mut [f64]| {
            let values = &self.values[task * width * self.pixels..][..width * self.pixels];
            let (centres, mut one, mut many);
            (centres, one) = (&all_centres[task * width..][..width], [0.0; LANES]);
            let lanes = if width == 1 {
                &mut one[..]
            } else {
                many = zeroed::<f32>(op, LANES.min(self.pixels) * width)?;
                &mut many[..]
            };
            for span in values.chunks(SPAN * width) {
                dispatch!(cx.level(), _simd => {
                    if let (Ok(sums), &[centre]) = (<&mut [f32; LANES]>::try_from(&mut lanes[..]), centres) {
                        // The same sums, in registers.
                        let (mut own, (units, tail)) = (*sums, span.as_chunks::<LANES>());
                        for unit in units {
                            (0..LANES).for_each(|i| own[i] += term(unit[i] - centre));
                        }
                        *sums = own;
                        sums.iter_mut().zip(tail).for_each(|(sum, x)| *sum += term(x - centre));
                    } else {
                        for (pixel, values) in span.chunks(width).enumerate() {
                            for ((sum, x), centre) in lanes[pixel % LANES * width..].iter_mut().zip(values).zip(centres) {
                                *sum += term(x - centre);
                            }
                        }
                    }
                });
                for lane in lanes.chunks_mut(width) {
                    for (total, sum) in totals.iter_mut().zip(lane) {
                        *total += f64::from(std::mem::take(sum));
                    }
                }
            }
            Ok(())
        })?;
        Ok(totals)
    }

    /// Each channel after its step, then `activation`. There are `steps` for each image, or for one.
    pub(crate) fn apply(
        &self,
        cx: &Context,
        op: &'static str,
        steps: &[Affine],
        activation: Activation,
    ) -> Result<Array<f32>> {
        let mut out = zeroed(op, self.values.len())?;
        if !out.is_empty() {
            let column = |pick: fn(&Affine) -> f32| collected(op, steps.iter().map(pick));
            let (means, factors, biases) = (
                column(|s| s.mean)?,
                column(|s| s.factor)?,
                column(|s| s.bias)?,
            );
            let row = if self.last {
                self.channels
            } else {
                self.pixels
            };
            let (rows, workers) = (
                RUN.div_ceil(row),
                cx.workers_for(size_of_val(&out[..]).saturating_mul(2)),
            );
            cx.try_share_chunks(workers, &mut out, rows * row, |task, out| {
                let values = self.values[task * rows * row..].chunks(row);
                dispatch!(cx.level(), _simd => {
                    for (i, (out, values)) in (task * rows..).zip(out.chunks_mut(row).zip(values)) {
                        if self.last {
                            let first = i / self.pixels * row % steps.len();
                            let [means, factors, biases] = [&means, &factors, &biases].map(|all| &all[first..][..row]);
                            let (out, values) = (&mut out[..row], &values[..row]);
                            for c in 0..row {
                                out[c] = (values[c] - means[c]) * factors[c] + biases[c];
                            }
                        } else {
                            let Affine { mean, factor, bias } = steps[i % steps.len()];
                            for (out, x) in out.iter_mut().zip(values) {
                                *out = (x - mean) * factor + bias;
                            }
                        }
                    }
                });
                activation.apply_to_run(cx.level(), out);
                Ok(())
            })?;
        }
        Ok(Array::from_parts(out, self.layout.clone()))
    }
}

/// The channels of `x`.
pub(crate) fn count(op: &'static str, x: &View<f32>) -> Result<usize> {
    match *x.shape() {
        [_, channels, ..] => Ok(channels),
        ref shape => bail!(Shape, op, "x has shape {shape:?}, not [n, c, ..]"),
    }
}
