//! Rotary positions from a model's own tables.

use crate::array::Array;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::layout::{Layout, RowMap};
use crate::simd::dispatch;
use crate::to_vec::{as_slice, to_vec};
use crate::view::View;

const OP: &str = "rope_with_tables";

/// [`rope`](crate::rope), for a model that holds its cosines and sines: each pair `(a, b)` along the last
/// axis of `x` becomes `(a cos - b sin, b cos + a sin)`.
///
/// A pair is two neighbours if `interleaved`, and otherwise a value in the first half and its like in the
/// second. The tables' last axis has an entry for each pair, or one for each value. Their other axes
/// broadcast to those of `x`.
///
/// ```
/// use quantlane::{Context, View};
///
/// let (x, cos, sin) = (View::from(&[1.0f32, 2.0]), View::from(&[0.0f32]), View::from(&[1.0f32]));
/// assert_eq!(quantlane::rope_with_tables(&Context::new()?, &x, &cos, &sin, false)?.into_vec(), [-2.0, 1.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) unless the last axis of `x` is even, and the tables have one shape
///   that fits it.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn rope_with_tables(
    cx: &Context,
    x: &View<f32>,
    cos: &View<f32>,
    sin: &View<f32>,
    interleaved: bool,
) -> Result<Array<f32>> {
    let (shape, table) = (x.shape(), cos.shape());
    let mut axes = table.iter().rev().zip(shape.iter().rev());
    let fits = axes.next().is_some_and(|(&width, &depth)| {
        depth.is_multiple_of(2) && [depth, depth / 2].contains(&width)
    });
    if !(fits
        && table == sin.shape()
        && table.len() <= shape.len()
        && axes.all(|(&own, &len)| own == len || own == 1))
    {
        bail!(
            Shape,
            OP,
            "cos and sin have shapes {table:?} and {:?}, which do not fit the pairs of x, shaped {shape:?}",
            sin.shape()
        );
    }
    let (rank, mut data) = (shape.len(), to_vec(cx, OP, x)?);
    if !data.is_empty() {
        let (depth, width) = (shape[rank - 1], table[table.len() - 1]);
        let dense = Layout::covering(OP, table.iter().product(), table)?;
        let strides = (0..rank)
            .map(|axis| dense.broadcast_stride(axis, rank))
            .collect();
        let places = RowMap::new(
            &Layout {
                offset: 0,
                shape: shape.into(),
                strides,
            },
            rank - 1,
        );
        let (cos, sin) = (as_slice(cx, OP, cos)?, as_slice(cx, OP, sin)?);
        let (workers, rows) = (
            cx.workers_for(data.len().saturating_mul(8)),
            8192usize.div_ceil(depth),
        );
        cx.try_share_chunks(workers, &mut data, rows * depth, |task, part| {
            dispatch!(cx.level(), _simd => {
                for (i, row) in (task * rows..).zip(part.chunks_exact_mut(depth)) {
                    let first = places.offset(i);
                    turn(row, &cos[first..][..width], &sin[first..][..width], interleaved);
                }
            });
            Ok(())
        })?;
    }
    Array::new(data, shape)
}

#[inline(always)]
fn turn(row: &mut [f32], cos: &[f32], sin: &[f32], interleaved: bool) {
    let pairs = row.len() / 2;
    if !interleaved {
        let (first, second) = row.split_at_mut(pairs);
        let ([cos_a, sin_a], [cos_b, sin_b]) = (
            [&cos[..pairs], &sin[..pairs]],
            [cos, sin].map(|all| &all[all.len() - pairs..][..pairs]),
        );
        for (i, (a, b)) in first.iter_mut().zip(second).enumerate() {
            (*a, *b) = (*a * cos_a[i] - *b * sin_a[i], *b * cos_b[i] + *a * sin_b[i]);
        }
    } else if cos.len() == pairs {
        for (([a, b], &cos), &sin) in row.as_chunks_mut().0.iter_mut().zip(cos).zip(sin) {
            (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
        }
    } else {
        let tables = cos.as_chunks::<2>().0.iter().zip(sin.as_chunks::<2>().0);
        for ([a, b], (cos, sin)) in row.as_chunks_mut().0.iter_mut().zip(tables) {
            (*a, *b) = (*a * cos[0] - *b * sin[0], *b * cos[1] + *a * sin[1]);
        }
    }
}
