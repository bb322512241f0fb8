//! Layer normalization: one of the two float steps between a transformer's quantized layers.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use crate::error::{Result, bail};
use crate::simd::{BLOCK, dispatch, four, load};
use crate::{Array, Context, View, strided};

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, along the last axis of `x`.
///
/// Sums are taken in one fixed order, so that every CPU gives the same bits.
///
/// ```
/// use quantlane::{Context, View};
///
/// let (x, weight, bias) = ([1.0f32, 3.0], [1.0f32, 2.0], [0.0f32, 10.0]);
/// let [x, weight, bias] = [&x, &weight, &bias].map(View::from);
/// let y = quantlane::layer_norm(&Context::new()?, &x, &weight, &bias, 0.0)?;
/// assert_eq!(y.into_vec(), [-1.0, 12.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) unless `x` is `[.., n]`, and `weight` and `bias` are `[n]`.
/// - [`Argument`](crate::ErrorKind::Argument) if `epsilon` is negative or not finite.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn layer_norm(
    cx: &Context,
    x: &View<f32>,
    weight: &View<f32>,
    bias: &View<f32>,
    epsilon: f64,
) -> Result<Array<f32>> {
    let op = "layer_norm";
    for (name, operand) in [("weight", weight), ("bias", bias)] {
        if x.shape().last().map(std::slice::from_ref) != Some(operand.shape()) {
            bail!(
                Shape,
                op,
                "{name} has shape {:?}, but x has {:?}",
                operand.shape(),
                x.shape()
            );
        }
    }
    if !(0.0..=f64::from(f32::MAX)).contains(&epsilon) {
        bail!(
            Argument,
            op,
            "epsilon {epsilon:?} is negative or not finite"
        );
    }
    let dense = |x: &View<f32>| Array::collect(|out| strided::copy(cx, op, x.source(), out));
    let mut y = dense(x)?;
    let values = y.storage_mut();
    if values.is_empty() {
        return Ok(y);
    }
    let (weight, bias) = (dense(weight)?.into_storage(), dense(bias)?.into_storage());
    let rows = 4096usize.div_ceil(weight.len());
    cx.share_chunks(
        cx.workers_for(4 * size_of_val(values)),
        values,
        rows * weight.len(),
        |_, rows| {
            dispatch!(cx.level(), simd => {
                for row in rows.chunks_mut(weight.len()) {
                    normalize(simd, row, &weight, &bias, epsilon as f32);
                }
            });
        },
    );
    Ok(y)
}

#[inline(always)]
fn normalize<S: Simd>(simd: S, row: &mut [f32], weight: &[f32], bias: &[f32], epsilon: f32) {
    macro_rules! mean {
        (|$x:ident| $term:expr) => {{
            let (blocks, tail) = row.as_chunks::<BLOCK>();
            let mut sums = [f32x8::splat(simd, 0.0); 4];
            for block in blocks {
                sums = four!(|i| {
                    let $x: f32x8<S> = load(simd, block, i);
                    sums[i] + $term
                });
            }
            let sum = ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum();
            tail.iter().fold(sum, |sum, &$x| sum + $term) / row.len() as f32
        }};
    }
    // Two passes, since the mean of squares loses the variance when the mean is large.
    let mean = mean!(|x| x);
    let factor = 1.0 / (mean!(|x| (x - mean) * (x - mean)) + epsilon).sqrt();
    for ((x, weight), bias) in row.iter_mut().zip(weight).zip(bias) {
        *x = (*x - mean) * factor * weight + bias;
    }
}
