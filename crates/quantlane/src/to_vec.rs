//! An owned copy of a view, for what keeps its input.

use crate::buffer::zeroed;
use crate::context::Context;
use crate::error::Result;
use crate::strided;
use crate::view::{View, ViewMut};

/// The elements of `x` in row-major order.
///
/// # Errors
/// [`Allocation`](crate::ErrorKind::Allocation), naming `op`, if there is no room for them.
pub fn to_vec(cx: &Context, op: &'static str, x: &View<f32>) -> Result<Vec<f32>> {
    let mut data = zeroed(op, x.shape().iter().product())?;
    strided::copy(cx, op, x.source(), &mut ViewMut::new(&mut data, x.shape())?)?;
    Ok(data)
}
