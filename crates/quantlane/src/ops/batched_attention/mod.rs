//! Attention on padded batches, as the frameworks' models hold them.

mod mask;

use std::borrow::Cow;
use std::ops::Range;

pub use mask::AttentionMask;

use crate::array::Array;
use crate::buffer::{collected, reserved};
use crate::context::Context;
use crate::encoder_attention::{self, Sequence};
use crate::error::{Error, Result, bail};
use crate::layout::Layout;
use crate::ops::attention::split_heads;
use crate::ops::general_attention::{AttentionOptions, attention};
use crate::to_vec::to_vec;
use crate::view::View;
use mask::{Bias, Window};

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
    let (q, [k, v]) = (
        by_head("q", q, options.heads)?,
        keys_by_head([k, v], options)?,
    );
    let (&[batch, heads, queries, depth], &[own, _, keys, key_depth]) = (q.shape(), k.shape())
    else {
        unreachable!("they have four axes");
    };
    if key_depth != depth || own != batch && own != 1 {
        bail!(
            Shape,
            OP,
            "by head, q has shape {:?} and k {:?}, which differ in their batch or their depth",
            q.shape(),
            k.shape()
        );
    }
    let widths = [&q, &k, &v].map(|x| [0, x.shape()[1] * x.shape()[3]]);
    options
        .check(widths.each_ref().map(|shape| &shape[..]), None, &[])
        .map_err(own_error)?;
    let bias = mask
        .map(|mask| Bias::new(cx, mask, [batch, heads, queries, keys]))
        .transpose()?;
    let (shape, operands) = (
        [batch, queries, heads * v.shape()[3]],
        [q.clone(), repeated(&k, batch)?, repeated(&v, batch)?],
    );
    let len = shape.into_iter().fold(1, usize::saturating_mul);
    if len == 0 {
        return Array::new(Vec::new(), &shape);
    }
    let whole = Window {
        keys: 0..keys,
        causal: options.causal,
    };
    let window = |i| {
        bias.as_ref()
            .map_or(Some(whole.clone()), |bias| bias.window(i, options.causal))
    };
    let (mut data, windows) = (Vec::new(), collected(OP, (0..batch).map(window))?);

    // Which kernel a sequence takes depends on nothing but its own mask, so its batch cannot change a bit.
    let scale = options.scale.unwrap_or(1.0 / (depth as f32).sqrt());
    let plain = |i: usize| {
        let Window { keys, causal } = windows[i].clone()?;
        (!causal && !keys.is_empty() && v.shape()[3] == depth).then_some(Sequence {
            batch: i,
            queries: 0..queries,
            keys,
        })
    };
    let mut next = 0;
    while next < batch {
        let run = collected(OP, (next..batch).map_while(plain))?;
        let parts = if run.is_empty() {
            let bias = bias
                .as_ref()
                .filter(|_| windows[next].is_none())
                .map(|bias| bias.of(next))
                .transpose()?;
            general(
                cx,
                &operands,
                next,
                windows[next].as_ref().unwrap_or(&whole),
                bias.as_ref(),
                options,
            )?
        } else {
            let shape = [run.len(), queries, shape[2]];
            vec![Array::collect(|out| {
                encoder_attention::attend(cx, OP, operands.each_ref(), (&run, scale), (&shape, out))
            })?]
        };
        for part in parts.into_iter().map(Array::into_storage) {
            if part.len() == len {
                return Array::new(part, &shape);
            }
            if data.is_empty() {
                data = reserved(OP, len)?;
            }
            data.extend(part);
        }
        next += run.len().max(1);
    }
    Array::new(data, &shape)
}

/// Sequence `i`, on the kernel that takes every option. The queries after the window's last key see all of it.
fn general(
    cx: &Context,
    [q, k, v]: &[View<f32>; 3],
    i: usize,
    window: &Window,
    bias: Option<&View<f32>>,
    options: AttentionOptions,
) -> Result<Vec<Array<f32>>> {
    let (queries, keys) = (q.shape()[2], window.keys.clone());
    let split = if window.causal {
        (queries + keys.end).saturating_sub(k.shape()[2])
    } else {
        0
    };
    let (k, v) = (
        Tokens::new(cx, k, i, keys.clone())?,
        Tokens::new(cx, v, i, keys.clone())?,
    );
    let parts = [(0..split, true), (split..queries, false)]
        .into_iter()
        .filter(|(rows, _)| !rows.is_empty());
    let run = |(rows, causal): (Range<usize>, bool)| {
        let (lengths, q) = ([(rows.len(), keys.len())], Tokens::new(cx, q, i, rows)?);
        attention(
            cx,
            &q.view()?,
            &k.view()?,
            &v.view()?,
            bias,
            &lengths,
            options.with_causal(causal),
        )
        .map_err(own_error)
    };
    parts.map(run).collect()
}

/// Some tokens of one sequence, as `[tokens, heads * depth]`: where they lie, or else a copy.
struct Tokens<'a>(Cow<'a, [f32]>, Layout);

impl<'a> Tokens<'a> {
    fn new(cx: &Context, x: &View<'a, f32>, i: usize, tokens: Range<usize>) -> Result<Self> {
        let (data, layout) = x.parts();
        let (heads, depth) = (layout.shape[1], layout.shape[3]);
        let dense = Layout::covering(
            OP,
            tokens.len() * heads * depth,
            &[tokens.len(), heads * depth],
        )?;
        if tokens.is_empty() {
            return Ok(Self(Cow::Borrowed(&[]), dense));
        }
        let Layout {
            offset, strides, ..
        } = layout.narrow(0, i, 1).narrow(2, tokens.start, tokens.len());
        if heads == 1 || strides[3].checked_mul(depth as isize) == Some(strides[1]) {
            return Ok(Self(
                data.into(),
                Layout {
                    offset,
                    strides: strides[2..].into(),
                    ..dense
                },
            ));
        }
        let by_token = View::strided(
            data,
            offset,
            &[tokens.len(), heads, depth],
            &[strides[2], strides[1], strides[3]],
        )?;
        Ok(Self(to_vec(cx, OP, &by_token)?.into(), dense))
    }

    fn view(&self) -> Result<View<'_, f32>> {
        View::at(&self.0, &self.1)
    }
}

/// `x` as `[batch, heads, tokens, depth]`.
fn by_head<'a>(name: &str, x: &View<'a, f32>, heads: usize) -> Result<View<'a, f32>> {
    match *x.shape() {
        [_, _, width @ (1..)] if heads > 0 && width.is_multiple_of(heads) => split_heads(x, heads),
        [_, own @ (1..), _, (1..)] if own == heads => Ok(x.clone()),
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
) -> Result<[View<'a, f32>; 2]> {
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

/// `x`, whose batch is `batch` or 1, with the former.
fn repeated<'a>(x: &View<'a, f32>, batch: usize) -> Result<View<'a, f32>> {
    let (data, mut layout) = (x.parts().0, x.parts().1.clone());
    (layout.strides[0], layout.shape[0]) = (layout.broadcast_stride(0, 4), batch);
    View::at(data, &layout)
}

fn own_error(cause: Error) -> Error {
    Error::new(cause.kind(), OP, cause.message())
}
