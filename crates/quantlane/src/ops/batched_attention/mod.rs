//! Attention on padded batches, as the frameworks' models hold them.

mod mask;

pub use mask::AttentionMask;

use crate::array::Array;
use crate::attention::{Call, Heads, Keys, Sequence, attend};
use crate::buffer::reserved;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::ops::general_attention::AttentionOptions;
use crate::view::View;
use mask::Bias;

const OP: &str = "batched_attention";

/// `softmax(scale * q · kᵀ + mask) · v`, for each head of each sequence of a padded batch.
///
/// Each operand is `[batch, tokens, heads * depth]` or `[batch, heads, tokens, depth]`. `k` and `v` may have
/// a batch of 1, which all the sequences share. The result is `[batch, queries, heads * depth]`.
///
/// Keys that are padding cost nothing, and a sequence that is padded at either end has the bits that it has
/// alone. A mask that is causal costs half. A query with no key to see gives zeros.
///
/// ```
/// use quantlane::{AttentionMask, AttentionOptions, Context, View};
///
/// let (zeros, v) = (View::new(&[0.0f32; 4], &[2, 2, 1])?, View::new(&[1.0f32, 3.0, 7.0, 99.0], &[2, 2, 1])?);
/// let mask = AttentionMask::Padding(View::new(&[0u8, 0, 0, 1], &[2, 2])?);
/// let y = quantlane::batched_attention(&Context::new()?, &zeros, &zeros, &v, Some(&mask), AttentionOptions::new(1))?;
/// assert_eq!(y.into_vec(), [2.0, 2.0, 7.0, 7.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if the shapes do not fit the heads, each other or the mask.
/// - [`Argument`](crate::ErrorKind::Argument) if the scale is not finite and positive.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn batched_attention(
    cx: &Context,
    q: &View<f32>,
    k: &View<f32>,
    v: &View<f32>,
    mask: Option<&AttentionMask<View<u8>, View<f32>>>,
    options: AttentionOptions,
) -> Result<Array<f32>> {
    let keys = keys_by_head([k, v], options)?;
    with_sequences(cx, (q, keys), mask, options, |call, sequences, shape| {
        attend(cx, call, Keys::Given(keys), sequences, shape)
    })
}

/// Makes the checks of [`batched_attention`], and has `run` give its result of some shape, unless that is empty.
pub(crate) fn with_sequences(
    cx: &Context,
    (q, [k, v]): (&View<f32>, [Heads; 2]),
    mask: Option<&AttentionMask<View<u8>, View<f32>>>,
    options: AttentionOptions,
    run: impl FnOnce(&Call, &[Sequence], &[usize]) -> Result<Array<f32>>,
) -> Result<Array<f32>> {
    let q = by_head("q", q, options.heads)?;
    let ([batch, heads, queries, depth], [own, _, keys, key_depth]) = (q.shape(), k.shape());
    if key_depth != depth || own != batch && own != 1 {
        bail!(
            Shape,
            OP,
            "by head, q has shape {:?} and k {:?}, which differ in their batch or their depth",
            q.shape(),
            k.shape()
        );
    }
    let (call, shape) = (
        options.call(OP, q, v.shape()[3])?,
        [batch, queries, heads.saturating_mul(v.shape()[3])],
    );
    let bias = mask
        .map(|mask| Bias::new(cx, mask, [batch, heads, queries, keys]))
        .transpose()?;
    if shape.contains(&0) {
        return Array::new(Vec::new(), &shape);
    }
    let mut sequences = reserved(OP, batch)?;
    for i in 0..batch {
        let whole = Sequence {
            batch: i,
            ..Sequence::new(0..queries, 0..keys, options.causal, None)
        };
        sequences.push(
            match bias
                .as_ref()
                .map(|bias| (bias, bias.window(i, options.causal)))
            {
                None => whole,
                Some((bias, None)) => Sequence {
                    bias: Some(bias.of(i)?),
                    ..whole
                },
                Some((_, Some(window))) => {
                    let diagonal = window
                        .causal
                        .then(|| (keys - window.keys.start) as isize - queries as isize);
                    Sequence {
                        keys: window.keys,
                        diagonal,
                        ..whole
                    }
                }
            },
        );
    }
    run(&call, &sequences, &shape)
}

/// `x` as `[batch, heads, tokens, depth]`.
fn by_head<'a>(name: &str, x: &View<'a, f32>, heads: usize) -> Result<Heads<'a>> {
    match *x.shape() {
        [_, _, width @ (1..)] if heads > 0 && width.is_multiple_of(heads) => {
            Ok(Heads::new(x, heads))
        }
        [_, own @ (1..), _, (1..)] if own == heads => Ok(Heads::new(x, heads)),
        ref shape => bail!(
            Shape,
            OP,
            "{name} has shape {shape:?}, not [batch, tokens, {heads} * depth] or [batch, {heads}, tokens, depth]"
        ),
    }
}

/// [`by_head`] of keys and values that fit each other.
pub(crate) fn keys_by_head<'a>(
    [k, v]: [&View<'a, f32>; 2],
    options: AttentionOptions,
) -> Result<[Heads<'a>; 2]> {
    let (k, v) = (
        by_head("k", k, options.key_heads)?,
        by_head("v", v, options.key_heads)?,
    );
    if k.shape()[..3] != v.shape()[..3] {
        bail!(
            Shape,
            OP,
            "by head, k has shape {:?} and v {:?}, which differ in their batch or their tokens",
            k.shape(),
            v.shape()
        );
    }
    Ok([k, v])
}
