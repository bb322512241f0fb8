//! Masks, and the padding and causality that they turn out to spell.

use std::borrow::Cow;
use std::ops::Range;

use super::OP;
use crate::buffer::collected;
use crate::context::Context;
use crate::element::Element;
use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::to_vec::as_slice;
use crate::view::View;

/// What a query of a batch may not see. `B` is a tensor of booleans, as bytes, and `F` one of floats.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum AttentionMask<B, F = B> {
    /// `[batch, keys]`, and not zero where a key is padding.
    Padding(B),
    /// It broadcasts to `[batch, heads, queries, keys]`, and is not zero where a key is hidden.
    Hidden(B),
    /// It broadcasts to the same, and is added to the scores. Where a row holds zeros, an entry of -10,000 or
    /// less may hide its key outright.
    Bias(F),
}

impl<B, F> AttentionMask<B, F> {
    /// The same mask, of other tensors.
    ///
    /// # Errors
    /// That of the conversion.
    pub fn try_map<'a, C, G, E>(
        &'a self,
        booleans: impl FnOnce(&'a B) -> Result<C, E>,
        floats: impl FnOnce(&'a F) -> Result<G, E>,
    ) -> Result<AttentionMask<C, G>, E> {
        Ok(match self {
            Self::Padding(mask) => AttentionMask::Padding(booleans(mask)?),
            Self::Hidden(mask) => AttentionMask::Hidden(booleans(mask)?),
            Self::Bias(mask) => AttentionMask::Bias(floats(mask)?),
        })
    }
}

impl<T> AttentionMask<T> {
    /// Its tensor, where one type has both kinds.
    pub fn tensor(&self) -> &T {
        let (Self::Padding(mask) | Self::Hidden(mask) | Self::Bias(mask)) = self;
        mask
    }
}

/// The keys that a sequence's queries see. If it is `causal`, a query also sees none after its own, where the
/// last query's own key is the last of all.
pub(super) struct Window {
    pub(super) keys: Range<usize>,
    pub(super) causal: bool,
}

/// Any mask, as what it adds to the scores.
pub(super) struct Bias<'a> {
    values: Cow<'a, [f32]>,
    /// Theirs. Any axis but the keys' is 1 where the mask is broadcast.
    shape: [usize; 4],
    queries: usize,
}

impl<'a> Bias<'a> {
    /// `full` is `[batch, heads, queries, keys]`.
    pub(super) fn new(
        cx: &Context,
        mask: &AttentionMask<View<'a, u8>, View<'a, f32>>,
        full: [usize; 4],
    ) -> Result<Self> {
        let hidden = |mask: &View<u8>| {
            let (mask, shape) = compact(cx, mask, full)?;
            let values = mask
                .iter()
                .map(|&hidden| if hidden == 0 { 0.0 } else { f32::NEG_INFINITY });
            Ok((Cow::Owned(collected(OP, values)?), shape))
        };
        let (values, shape) = match mask {
            AttentionMask::Padding(mask) => match (mask.shape(), mask.raw_parts()) {
                (&[batch, keys], (data, offset, strides))
                    if [batch, keys] == [full[0], full[3]] =>
                {
                    hidden(&View::strided(
                        data,
                        offset,
                        &[batch, 1, 1, keys],
                        &[strides[0], 0, 0, strides[1]],
                    )?)?
                }
                (shape, _) => bail!(
                    Shape,
                    OP,
                    "the padding mask has shape {shape:?}, not {:?}",
                    [full[0], full[3]]
                ),
            },
            AttentionMask::Hidden(mask) => hidden(mask)?,
            AttentionMask::Bias(bias) => compact(cx, bias, full)?,
        };
        Ok(Self {
            values,
            shape,
            queries: full[2],
        })
    }

    /// The `[heads, queries, keys]` of sequence `i`.
    pub(super) fn of(&self, i: usize) -> Result<View<'_, f32>> {
        View::new(self.values_of(i), &self.shape[1..])
    }

    fn values_of(&self, i: usize) -> &[f32] {
        let len = self.shape[1..].iter().product();
        &self.values[i % self.shape[0] * len..][..len]
    }

    /// The window that says as much as the mask of sequence `i` and `causal` do, if any does.
    pub(super) fn window(&self, i: usize, causal: bool) -> Option<Window> {
        let [.., height, keys] = self.shape;
        let rows = || {
            self.values_of(i)
                .chunks(keys.max(1))
                .zip((0..height).cycle())
        };
        let last = rows().last().map_or(&[][..], |(row, _)| row);
        let start = last.iter().position(|&bias| bias == 0.0).unwrap_or(0);
        let end = start
            + last[start..]
                .iter()
                .take_while(|&&bias| bias == 0.0)
                .count();
        let spells = |causal: bool| {
            rows().all(|(row, query)| {
                let own = if causal {
                    (query + 1 + keys).saturating_sub(self.queries)
                } else {
                    keys
                };
                shows_only(row, start..own.clamp(start, end))
            })
        };
        // A causal call may see nothing of a row but finite entries, which then do not hide their keys.
        let is_exact = || start == 0 || last[..start].iter().all(|&bias| bias == f32::NEG_INFINITY);
        let causal = match spells(false) {
            true if causal && !is_exact() => return None,
            true => causal,
            false if height > 1 && spells(true) && is_exact() => true,
            false => return None,
        };
        Some(Window {
            keys: start..end,
            causal,
        })
    }
}

/// Whether `row` is zero at the `keys`, and hides the rest.
fn shows_only(row: &[f32], keys: Range<usize>) -> bool {
    let limit = if keys.is_empty() {
        f32::NEG_INFINITY
    } else {
        -1e4
    };
    // With no early exit, these loops are vectorized.
    let hides = |row: &[f32]| row.iter().fold(true, |all, &bias| all & (bias <= limit));
    row[keys.clone()]
        .iter()
        .fold(true, |all, &bias| all & (bias == 0.0))
        && hides(&row[..keys.start])
        && hides(&row[keys.end..])
}

/// The elements of `mask` and their shape, with nothing repeated on any axis of `full` but the last.
fn compact<'a, T: Element>(
    cx: &Context,
    mask: &View<'a, T>,
    full: [usize; 4],
) -> Result<(Cow<'a, [T]>, [usize; 4])> {
    let (data, layout) = mask.parts();
    let mut axes = mask.shape().iter().rev().zip(full.iter().rev());
    if layout.rank() > 4 || axes.any(|(&own, &len)| own != len && own != 1) {
        bail!(
            Shape,
            OP,
            "the mask has shape {:?}, which does not broadcast to {full:?}",
            mask.shape()
        );
    }
    let strides = [0, 1, 2, 3].map(|axis| layout.broadcast_stride(axis, 4));
    let shape = [0, 1, 2, 3].map(|axis| {
        if axis < 3 && strides[axis] == 0 && layout.len() > 0 {
            1
        } else {
            full[axis]
        }
    });
    let layout = Layout {
        offset: layout.offset,
        shape: shape[..].into(),
        strides: strides[..].into(),
    };
    Ok((as_slice(cx, OP, &View::at(data, &layout)?)?, shape))
}
