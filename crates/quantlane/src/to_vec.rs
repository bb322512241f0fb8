//! An owned copy of a view, for what keeps its input.

use std::borrow::Cow;

use crate::buffer::zeroed;
use crate::context::Context;
use crate::element::Element;
use crate::error::Result;
use crate::strided;
use crate::view::{View, ViewMut};

impl<T: Element> View<'_, T> {
    /// The elements in row-major order.
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
    pub fn to_vec(&self, cx: &Context) -> Result<Vec<T>> {
        to_vec(cx, "to_vec", self)
    }
}

/// The elements of `x` in row-major order: where they lie, or else a copy.
pub(crate) fn as_slice<'a, T: Element>(
    cx: &Context,
    op: &'static str,
    x: &View<'a, T>,
) -> Result<Cow<'a, [T]>> {
    match x.parts() {
        (data, layout) if layout.is_row_major() => {
            Ok(Cow::Borrowed(&data[layout.offset..][..layout.len()]))
        }
        _ => to_vec(cx, op, x).map(Cow::Owned),
    }
}

/// [`View::to_vec`], with an error that names `op`.
pub(crate) fn to_vec<T: Element>(cx: &Context, op: &'static str, x: &View<T>) -> Result<Vec<T>> {
    let mut data = zeroed(op, x.shape().iter().product())?;
    strided::copy(cx, op, x.source(), &mut ViewMut::new(&mut data, x.shape())?)?;
    Ok(data)
}
