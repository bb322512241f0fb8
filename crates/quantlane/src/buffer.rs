//! Working memory that starts on a cache line.

use std::ops::{Deref, DerefMut};

use crate::element::Element;
use crate::error::{Result, bail};

/// Zeroed elements from a 64-byte boundary, so that no vector load straddles two lines.
pub(crate) struct Buffer<T> {
    data: Vec<T>,
    start: usize,
}

impl<T: Element> Buffer<T> {
    /// For scratch whose size a blocking constant bounds.
    pub(crate) fn new(len: usize) -> Self {
        Self::aligned(vec![T::default(); len + 64 / size_of::<T>()], len)
    }

    /// For a size that the caller's shapes decide: the product of `lens`.
    pub(crate) fn try_new(op: &'static str, lens: &[usize]) -> Result<Self> {
        let len = lens
            .iter()
            .fold(1usize, |len, &factor| len.saturating_mul(factor));
        Ok(Self::aligned(
            zeros(op, len.saturating_add(64 / size_of::<T>()))?,
            len,
        ))
    }

    fn aligned(mut data: Vec<T>, len: usize) -> Self {
        let start = data.as_ptr().align_offset(64).min(data.len() - len);
        data.truncate(start + len);
        Self { data, start }
    }
}

/// `len` zeros, or an error if there is no room for them.
pub(crate) fn zeros<T: Element>(op: &'static str, len: usize) -> Result<Vec<T>> {
    let mut data = Vec::new();
    if data.try_reserve_exact(len).is_err() {
        bail!(
            Allocation,
            op,
            "a buffer of {len} elements is too large to allocate"
        );
    }
    data.resize(len, T::default());
    Ok(data)
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.data[self.start..]
    }
}

impl<T> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.data[self.start..]
    }
}
