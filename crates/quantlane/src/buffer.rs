//! Working memory that starts on a cache line.

use std::ops::{Deref, DerefMut};

use crate::element::Element;
use crate::error::{Error, ErrorKind, Result, error};

/// Zeroed elements from a 64-byte boundary, so that no vector load straddles two lines.
#[derive(Default)]
pub(crate) struct Buffer<T> {
    data: Vec<T>,
    start: usize,
}

impl<T: Element> Buffer<T> {
    /// As many as the product of `lens`.
    pub(crate) fn try_new(op: &'static str, lens: &[usize]) -> Result<Self> {
        let len = lens
            .iter()
            .fold(1usize, |len, &factor| len.saturating_mul(factor));
        if len == 0 {
            return Ok(Self::default());
        }
        Ok(Self::aligned(
            zeroed(op, len.saturating_add(64 / size_of::<T>()))?,
            len,
        ))
    }

    /// Makes it at least `len` long. What it held may be lost.
    pub(crate) fn grow(&mut self, op: &'static str, len: usize) -> Result<()> {
        if self.len() < len {
            *self = Self::default();
            *self = Self::try_new(op, &[len])?;
        }
        Ok(())
    }

    fn aligned(mut data: Vec<T>, len: usize) -> Self {
        let start = data.as_ptr().align_offset(64).min(data.len() - len);
        data.truncate(start + len);
        Self { data, start }
    }
}

/// `len` zeros, or an error if there is no room for them. The pages of a large buffer are left for
/// the threads that fill it to fault in.
pub(crate) fn zeroed<T: Element>(op: &'static str, len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| too_large(op, len))
}

/// An empty vector with room for `len` values, or an error if there is none.
pub(crate) fn reserved<T>(op: &'static str, len: usize) -> Result<Vec<T>> {
    let mut data = Vec::new();
    data.try_reserve_exact(len)
        .map_err(|_| too_large(op, len))?;
    Ok(data)
}

/// The `values` as a vector, or an error if there is no room for them.
pub(crate) fn collected<T>(
    op: &'static str,
    values: impl IntoIterator<Item = T>,
) -> Result<Vec<T>> {
    let values = values.into_iter();
    let mut data = reserved(op, values.size_hint().0)?;
    for value in values {
        make_room(op, &mut data, 1)?;
        data.push(value);
    }
    Ok(data)
}

/// A copy of `values`, or an error if there is no room for it.
pub(crate) fn copied<T: Copy>(op: &'static str, values: &[T]) -> Result<Vec<T>> {
    let mut data = reserved(op, values.len())?;
    data.extend_from_slice(values);
    Ok(data)
}

/// Lets `data` take `more` values, or gives an error if there is no room for them.
#[inline]
pub(crate) fn make_room<T>(op: &'static str, data: &mut Vec<T>, more: usize) -> Result<()> {
    let len = data.len().saturating_add(more);
    data.try_reserve(more).map_err(|_| too_large(op, len))
}

#[cold]
fn too_large(op: &'static str, len: usize) -> Error {
    let message = format_args!("a buffer of {len} elements is too large to allocate");
    error(ErrorKind::Allocation, op, message)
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
