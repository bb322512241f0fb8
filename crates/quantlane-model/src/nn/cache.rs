//! The KV cache of a drop-in attention layer, in either precision.

use quantlane::{AttentionOptions, KvCache, Result};

use crate::error::bail;

/// The keys and values that a layer has seen. `T` is a framework's matrix.
#[derive(Clone, Debug, Default)]
pub enum Cache<T> {
    /// None yet.
    #[default]
    Empty,
    /// Those of a quantized model.
    Packed(KvCache),
    /// Those of a float model, in the first so many rows of `k` and `v`.
    Float([T; 2], usize),
}

impl<T> Cache<T> {
    /// The tokens that it holds.
    pub fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::Packed(cache) => cache.len(),
            Self::Float(_, len) => *len,
        }
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        match self {
            Self::Empty => {}
            Self::Packed(cache) => cache.truncate(len),
            Self::Float(_, held) => *held = len.min(*held),
        }
    }

    /// That of a quantized layer with these `options`.
    pub(crate) fn on_kernel(&mut self, options: AttentionOptions) -> Result<&mut KvCache> {
        if self.is_empty() && !matches!(self, Self::Packed(cache) if cache.options() == options) {
            *self = Self::Packed(KvCache::new(options));
        }
        match self {
            Self::Packed(cache) if cache.options() == options => Ok(cache),
            _ => stale(),
        }
    }

    /// A float model's keys and values, if it holds any. `width` tells that of a matrix, which must
    /// be that of its like in `new`.
    pub(crate) fn floats(
        &self,
        new: [&T; 2],
        width: impl Fn(&T) -> usize,
    ) -> Result<Option<&[T; 2]>> {
        match self {
            _ if self.is_empty() => Ok(None),
            Self::Float(held, _) if held.each_ref().map(&width) == new.map(&width) => {
                Ok(Some(held))
            }
            _ => stale(),
        }
    }
}

fn stale<R>() -> Result<R> {
    bail!(
        Argument,
        "Attention",
        "the cache was filled by another layer, or before the model changed its precision"
    )
}
