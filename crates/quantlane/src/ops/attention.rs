//! Self-attention over sequences that are packed with no padding.

use crate::array::Array;
use crate::attention::{Heads, Keys, Sequence, attend};
use crate::buffer::collected;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::ops::general_attention::AttentionOptions;
use crate::view::View;

const OP: &str = "self_attention";

/// `softmax(q · kᵀ / sqrt(d)) · v`, for each head of each sequence: [`attention`](crate::attention) with no options.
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
        Sequence::new(end - len..end, end - len..end, false, None)
    };
    let [by_head, k, v] = [q, k, v].map(|x| Heads::new(x, heads));
    let call = AttentionOptions::new(heads).call(OP, by_head, v.shape()[3])?;
    attend(
        cx,
        &call,
        Keys::Given([k, v]),
        &collected(OP, lengths.iter().map(sequence))?,
        q.shape(),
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
