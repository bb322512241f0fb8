//! The keys and values that a decoder has seen.

use std::fmt;

use crate::array::Array;
use crate::attention::{Call, Keys, Memory, Sequence, attend};
use crate::buffer::reserved;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::ops::general_attention::AttentionOptions;
use crate::view::View;

const OP: &str = "KvCache";

/// [`attention`](crate::attention) over one sequence that grows. It appends keys and values in place,
/// and a token has the same bits whether it came with others or alone. With [`integer`](AttentionOptions::integer)
/// it holds them in int8.
///
/// ```
/// use quantlane::{AttentionOptions, Context, KvCache, View};
///
/// let (cx, zero) = (Context::new()?, View::new(&[0.0f32], &[1, 1])?);
/// let mut cache = KvCache::new(AttentionOptions::new(1).with_causal(true));
/// cache.attend(&cx, &zero, &zero, &View::new(&[1.0], &[1, 1])?, None)?;
/// let y = cache.attend(&cx, &zero, &zero, &View::new(&[3.0], &[1, 1])?, None)?;
/// assert_eq!((y.into_vec(), cache.len()), (vec![2.0], 2));
/// # Ok::<(), quantlane::Error>(())
/// ```
pub struct KvCache {
    options: AttentionOptions,
    /// One for each key head, once there has been a call.
    memories: Vec<Memory>,
    /// Those of `k` and `v` in that call.
    widths: [usize; 2],
    len: usize,
}

impl KvCache {
    /// An empty cache. The first call sets the widths of its keys and values.
    pub fn new(options: AttentionOptions) -> Self {
        Self {
            options,
            memories: Vec::new(),
            widths: [0; 2],
            len: 0,
        }
    }

    /// Appends `k` and `v`, which may have no rows, and attends to all that it then holds.
    ///
    /// # Errors
    /// As [`attention`](crate::attention), and [`Shape`](crate::ErrorKind::Shape) if a width is not
    /// that of the earlier keys or values. The cache then holds what it held.
    pub fn attend(
        &mut self,
        cx: &Context,
        q: &View<f32>,
        k: &View<f32>,
        v: &View<f32>,
        bias: Option<&View<f32>>,
    ) -> Result<Array<f32>> {
        let [queries, added] = [q, k].map(|x| x.shape().first().copied().unwrap_or(0));
        let len = self.len.saturating_add(added);
        let (call, operands) = self.options.packed(OP, [q, k, v], bias, [queries, len])?;
        self.make_room(&call, [k, v].map(|x| x.shape()[1]), len)?;
        let (tokens, workers) = (
            self.len..len,
            cx.workers_for(added.saturating_mul(16 * self.widths[0])),
        );
        cx.try_share_chunks(workers, &mut self.memories, 1, |head, memory| {
            memory[0].append(
                &cx.alone(),
                operands.map(|x| x.from(0, head, 0)),
                tokens.clone(),
            );
            Ok(())
        })?;
        let (sequence, shape) = (
            Sequence::new(0..queries, 0..len, self.options.causal, bias),
            [queries, self.options.heads.saturating_mul(call.value_depth)],
        );
        let y = attend(
            cx,
            &call,
            Keys::Packed(&[&self.memories]),
            &[sequence],
            &shape,
        )?;
        self.len = len;
        Ok(y)
    }

    fn make_room(&mut self, call: &Call, widths: [usize; 2], len: usize) -> Result<()> {
        let (heads, held) = (self.options.key_heads, self.widths);
        if widths != held && self.len > 0 {
            bail!(
                Shape,
                OP,
                "k and v are {widths:?} wide, but those that it holds are {held:?}"
            );
        }
        if widths != held {
            let mut memories = reserved(OP, heads)?;
            for _ in 0..heads {
                memories.push(Memory::new(call, len)?);
            }
            (self.memories, self.widths) = (memories, widths);
        }
        for memory in self
            .memories
            .iter_mut()
            .filter(|memory| memory.room() < len)
        {
            *memory = memory.with_room(OP, len.max(memory.room() + memory.room() / 2))?;
        }
        Ok(())
    }

    /// The options that it was made with.
    pub fn options(&self) -> AttentionOptions {
        self.options
    }

    /// The tokens that it holds, which is also the position of the next.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets all but the first `len` tokens, and keeps their memory.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// The memory that it takes.
    pub fn size_in_bytes(&self) -> usize {
        self.memories.iter().map(Memory::bytes).sum()
    }
}

impl Clone for KvCache {
    /// A cache of its own with the same tokens, as a beam of a search needs.
    ///
    /// # Panics
    /// If there is no memory for it.
    fn clone(&self) -> Self {
        let copy = |memory: &Memory| {
            memory
                .with_room(OP, 0)
                .unwrap_or_else(|error| panic!("{error}"))
        };
        Self {
            memories: self.memories.iter().map(copy).collect(),
            ..*self
        }
    }
}

impl fmt::Debug for KvCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("options", &self.options)
            .field("len", &self.len)
            .finish()
    }
}
