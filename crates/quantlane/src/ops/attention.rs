//! Self-attention over sequences that are packed with no padding.

use crate::array::Array;
use crate::buffer::collected;
use crate::context::Context;
use crate::encoder_attention::{Sequence, attend};
use crate::error::{Result, bail};
use crate::view::View;

const OP: &str = "self_attention";

/// `softmax(q · kᵀ / sqrt(d)) · v`, for each head of each sequence.
///
/// All three operands, and the result, are `[tokens, heads * d]`. The sequences follow each other
/// along the first axis, with the given `lengths`. A token attends to all of its own sequence and
/// to nothing else, so a sequence's result has the same bits in any batch, and on any CPU.
///
/// ```
/// use quantlane::{Context, View};
///
/// let zeros = View::new(&[0.0f32; 3], &[3, 1])?;
/// let v = View::new(&[1.0f32, 3.0, 7.0], &[3, 1])?;
/// let y = quantlane::self_attention(&Context::new()?, &zeros, &zeros, &v, 1, &[2, 1])?;
/// assert_eq!(y.into_vec(), [2.0, 2.0, 7.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if the operands are not matrices of one shape, `heads` does
/// not divide their width, or `lengths` does not sum to their height.
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn self_attention(
    cx: &Context,
    q: &View<f32>,
    k: &View<f32>,
    v: &View<f32>,
    heads: usize,
    lengths: &[usize],
) -> Result<Array<f32>> {
    check_attention([q, k, v].map(View::shape), heads, lengths)?;
    let mut end = 0;
    let sequence = |&len: &usize| {
        end += len;
        Sequence {
            batch: 0,
            queries: end - len..end,
            keys: end - len..end,
        }
    };
    let (sequences, scale) = (
        collected(OP, lengths.iter().map(sequence))?,
        1.0 / ((q.shape()[1] / heads) as f32).sqrt(),
    );
    let [q4, k, v] = [q, k, v].map(|x| split_heads(x, heads));
    let operands = [&q4?, &k?, &v?];
    Array::collect(|out| attend(cx, OP, operands, (&sequences, scale), (q.shape(), out)))
}

/// `[batch, tokens, heads * depth]`, or the same with no batch, as `[batch, heads, tokens, depth]`.
pub(crate) fn split_heads<'a>(x: &View<'a, f32>, heads: usize) -> Result<View<'a, f32>> {
    let (data, layout) = x.parts();
    let axis = |back: usize| {
        layout
            .rank()
            .checked_sub(back)
            .map_or((1, 0), |i| (layout.shape[i], layout.strides[i]))
    };
    let [(batch, apart), (tokens, down), (width, across)] = [3, 2, 1].map(axis);
    let depth = width / heads;
    View::strided(
        data,
        layout.offset,
        &[batch, heads, tokens, depth],
        &[apart, across.wrapping_mul(depth as isize), down, across],
    )
}

/// Refuses the shapes that [`self_attention`] does.
fn check_attention(shapes: [&[usize]; 3], heads: usize, lengths: &[usize]) -> Result<()> {
    let (&[tokens, width], true) = (shapes[0], shapes[0] == shapes[1] && shapes[0] == shapes[2])
    else {
        bail!(
            Shape,
            OP,
            "q, k and v have shapes {shapes:?}, not one [tokens, width]"
        );
    };
    if heads == 0 || !width.is_multiple_of(heads) {
        bail!(
            Shape,
            OP,
            "a width of {width} does not split into {heads} heads"
        );
    }
    let total: u128 = lengths.iter().map(|&len| len as u128).sum();
    if total != tokens as u128 {
        bail!(
            Shape,
            OP,
            "lengths sum to {total}, but q has {tokens} tokens"
        );
    }
    Ok(())
}
