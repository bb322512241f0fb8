//! The 4x4 interleave that feeds integer matrix products, and its inverse.
//!
//! Both are strided copies: seen as `[.., groups, columns, 4]`, the packed and the plain matrix
//! hold the same elements. [`strided::regroup`] moves them.

use crate::array::Array;
use crate::context::Context;
use crate::element::Element;
use crate::error::{Result, bail};
use crate::layout::per_axis;
use crate::strided::{self, Direction, Output, Source};
use crate::view::{View, ViewMut};

/// Interleaves each four rows: `[.., m, k]` becomes `[.., ceil(m / 4), 4 * k]`, with
/// `out[r / 4][4 * c + r % 4] = x[r][c]` and zeros for missing rows.
///
/// For the bytes of a `[k, n]` matrix, this is the layout that `vpdpbusd` and `sdot` read.
///
/// ```
/// let x = quantlane::View::new(&[1u8, 2, 3, 4, 5, 6, 7, 8, 9, 10], &[5, 2])?;
/// let packed = quantlane::interleave_4x4(&quantlane::Context::new()?, &x)?;
/// assert_eq!(packed.shape(), [2, 8]);
/// assert_eq!(packed.into_vec(), [1, 3, 5, 7, 2, 4, 6, 8, 9, 0, 0, 0, 10, 0, 0, 0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if `x` has fewer than two axes, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn interleave_4x4<T: Element>(cx: &Context, x: &View<T>) -> Result<Array<T>> {
    Array::collect(|out| interleave(cx, x.source(), out))
}

/// [`interleave_4x4`], into `out`.
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if `x` has fewer than two axes or `out` has the wrong shape.
pub fn interleave_4x4_into<T: Element>(
    cx: &Context,
    x: &View<T>,
    out: &mut ViewMut<T>,
) -> Result<()> {
    interleave(cx, x.source(), out)
}

/// Undoes [`interleave_4x4`] of a matrix that had `rows` rows.
///
/// ```
/// let packed = quantlane::View::new(&[1u8, 3, 5, 0, 2, 4, 6, 0], &[1, 8])?;
/// let x = quantlane::deinterleave_4x4(&quantlane::Context::new()?, &packed, 3)?;
/// assert_eq!(x.into_vec(), [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) unless `x` is `[.., ceil(rows / 4), 4 * k]`, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn deinterleave_4x4<T: Element>(cx: &Context, x: &View<T>, rows: usize) -> Result<Array<T>> {
    Array::collect(|out| deinterleave(cx, x.source(), rows, out))
}

/// [`deinterleave_4x4`], into `out`.
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) unless `x` is `[.., ceil(rows / 4), 4 * k]` and `out` is
/// `[.., rows, k]`.
pub fn deinterleave_4x4_into<T: Element>(
    cx: &Context,
    x: &View<T>,
    rows: usize,
    out: &mut ViewMut<T>,
) -> Result<()> {
    deinterleave(cx, x.source(), rows, out)
}

fn interleave(cx: &Context, x: Source, out: &mut dyn Output) -> Result<()> {
    let op = "interleave_4x4";
    let mut shape = per_axis(x.shape());
    let [.., rows, columns] = &mut shape[..] else {
        bail!(
            Shape,
            op,
            "x of shape {:?} has fewer than two axes",
            x.shape()
        );
    };
    // A width that overflows is refused with the rest of the output's size.
    (*rows, *columns) = (rows.div_ceil(4), columns.saturating_mul(4));
    strided::regroup(cx, op, Direction::Pack, x, &shape, out)
}

fn deinterleave(cx: &Context, x: Source, rows: usize, out: &mut dyn Output) -> Result<()> {
    let op = "deinterleave_4x4";
    let mut shape = per_axis(x.shape());
    match &mut shape[..] {
        [.., groups, width] if *groups == rows.div_ceil(4) && width.is_multiple_of(4) => {
            (*groups, *width) = (rows, *width / 4);
        }
        _ => bail!(
            Shape,
            op,
            "x has shape {:?}, but {rows} rows interleave to [.., {}, a multiple of 4]",
            x.shape(),
            rows.div_ceil(4)
        ),
    }
    strided::regroup(cx, op, Direction::Unpack, x, &shape, out)
}
