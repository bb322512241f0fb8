//! Arithmetic on shapes.

use quantlane::{Array, Result, View};

use crate::error::bail;

/// Refuses shapes that do not broadcast.
pub(crate) fn check_broadcast(op: &'static str, a: &[usize], b: &[usize]) -> Result<()> {
    let mut pairs = a.iter().rev().zip(b.iter().rev());
    if pairs.any(|(&a, &b)| a != b && a != 1 && b != 1) {
        bail!(
            Shape,
            op,
            "a of shape {a:?} and b of shape {b:?} do not broadcast"
        );
    }
    Ok(())
}

/// The start and length of each of `lengths`, laid end to end.
pub fn spans(lengths: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    lengths.iter().scan(0, |end, &len| {
        *end += len;
        Some((*end - len, len))
    })
}

/// `[a, b, len]` as `[a, b, row, len]`: a sequence is an image of one row. Any other rank stays.
pub(crate) fn with_row<T: Copy>(axes: &[T], row: T) -> Vec<T> {
    match *axes {
        [a, b, len] => vec![a, b, row, len],
        _ => axes.to_vec(),
    }
}

/// [`with_row`] of a view.
pub(crate) fn as_images<'a>(x: &View<'a, f32>) -> Result<View<'a, f32>> {
    let (data, offset, strides) = x.raw_parts();
    View::strided(data, offset, &with_row(x.shape(), 1), &with_row(strides, 0))
}

/// What [`batched_attention`](quantlane::batched_attention) gave for queries of `rank` axes, with as many. Four are
/// `[batch, queries, heads, depth]`, for the adapter to transpose.
pub fn by_head(y: Array<f32>, rank: usize, heads: usize) -> Result<Array<f32>> {
    match (rank, y.shape()) {
        (4, &[batch, queries, width]) => {
            Array::new(y.into_storage(), &[batch, queries, heads, width / heads])
        }
        _ => Ok(y),
    }
}
