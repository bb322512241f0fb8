//! What a call of attention computes.

use std::ops::Range;

use super::heads::Heads;
use crate::view::View;

/// What all the sequences of a call share.
pub(crate) struct Call<'a> {
    pub(crate) op: &'static str,
    pub(crate) q: Heads<'a>,
    pub(crate) key_heads: usize,
    /// The query heads of each key head.
    pub(crate) group: usize,
    pub(crate) value_depth: usize,
    pub(crate) scale: f32,
    pub(crate) integer: bool,
}

/// Some tokens of one entry of a batch.
pub(crate) struct Sequence<'a> {
    pub(crate) batch: usize,
    pub(crate) queries: Range<usize>,
    pub(crate) keys: Range<usize>,
    /// If it is causal, the first query's own key, counted from the first of `keys`.
    pub(crate) diagonal: Option<isize>,
    /// `[heads, queries, keys]`, where any length may be 1.
    pub(crate) bias: Option<View<'a, f32>>,
}

impl<'a> Sequence<'a> {
    /// One in the first entry. If it is `causal`, its last query's own key is its last.
    pub(crate) fn new(
        queries: Range<usize>,
        keys: Range<usize>,
        causal: bool,
        bias: Option<&View<'a, f32>>,
    ) -> Self {
        let diagonal = causal.then(|| keys.len() as isize - queries.len() as isize);
        Self {
            batch: 0,
            queries,
            keys,
            diagonal,
            bias: bias.cloned(),
        }
    }

    /// Whether every query sees every key.
    pub(crate) fn is_dense(&self) -> bool {
        self.diagonal.is_none() && self.bias.is_none()
    }

    /// How many keys the `query` sees, but for its bias. Both count from the sequence's start.
    #[inline(always)]
    pub(super) fn visible(&self, query: usize) -> usize {
        self.diagonal.map_or(self.keys.len(), |own| {
            (query + 1).saturating_add_signed(own).min(self.keys.len())
        })
    }

    /// Fills `to` with the bias of a head and a query, from the key `first` on. Panics if it has no bias.
    #[inline]
    pub(super) fn read_bias(&self, [head, query]: [usize; 2], first: usize, to: &mut [f32]) {
        let (data, layout) = self.bias.as_ref().expect("it has a bias").parts();
        let [heads, down, across] = [0, 1, 2].map(|axis| layout.broadcast_stride(axis, 3));
        let start = layout.offset.wrapping_add_signed(
            head as isize * heads + query as isize * down + first as isize * across,
        );
        if across == 1 && !to.is_empty() {
            to.copy_from_slice(&data[start..][..to.len()]);
        } else {
            (0..)
                .zip(to)
                .for_each(|(key, to)| *to = data[start.wrapping_add_signed(key * across)]);
        }
    }
}

/// Some queries of a sequence, counted from its start, in the heads that share one key head.
pub(super) struct Task<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) sequence: &'a Sequence<'a>,
    pub(super) key_head: usize,
    pub(super) queries: Range<usize>,
}

impl Task<'_> {
    /// Its queries and its heads, from the first of each on.
    #[inline(always)]
    pub(super) fn q(&self) -> Heads<'_> {
        self.call.q.from(
            self.sequence.batch,
            self.key_head * self.call.group,
            self.sequence.queries.start + self.queries.start,
        )
    }

    /// The query and the head of each of its rows, counted from its first.
    #[inline(always)]
    pub(super) fn rows(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let (group, mut next) = (self.call.group, [0, 0]);
        (0..self.queries.len() * group).map(move |_| {
            let after = if next[1] + 1 == group {
                [next[0] + 1, 0]
            } else {
                [next[0], next[1] + 1]
            };
            std::mem::replace(&mut next, after)
        })
    }

    /// [`Sequence::visible`], of one of its queries.
    #[inline(always)]
    pub(super) fn visible(&self, query: usize) -> usize {
        self.sequence.visible(self.queries.start + query)
    }

    /// [`Sequence::read_bias`], of one of its rows.
    #[inline(always)]
    pub(super) fn read_bias(&self, [query, head]: [usize; 2], first: usize, to: &mut [f32]) {
        self.sequence.read_bias(
            [
                self.key_head * self.call.group + head,
                self.queries.start + query,
            ],
            first,
            to,
        );
    }
}
