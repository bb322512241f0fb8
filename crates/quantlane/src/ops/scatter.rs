//! Scatter of whole slices along one axis.

use crate::array::Array;
use crate::context::Context;
use crate::element::{Element, Index};
use crate::error::{Result, bail};
use crate::layout::per_axis;
use crate::strided::{self, Indices, Io, ScatterMode, Source};
use crate::view::{View, ViewMut};

/// Sends slice `i` of `updates` along `dim` to slice `index[i]` of `x`. Slices that are not hit
/// keep their values.
///
/// `index` is shaped `[n]` or `[n, 1]`, and negative entries count from the end. `updates` is shaped
/// like `x`, but with `n` slices. Integers wrap, and 16-bit floats round after each step.
///
/// ```
/// use quantlane::{Context, ScatterMode, View};
///
/// let x = View::from(&[10, 20, 30]);
/// let (index, updates) = (View::from(&[2i64, -1]), View::from(&[1, 4]));
/// let y = quantlane::scatter(&Context::new()?, &x, 0, &index, &updates, ScatterMode::Add)?;
/// assert_eq!(y.into_vec(), [10, 20, 35]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Index`](crate::ErrorKind::Index) if an index is outside `-len..len`.
/// - [`Shape`](crate::ErrorKind::Shape) if `dim` or a shape does not fit, or if `index` or `updates`
///   is broadcast to more than 2^34 elements, which would take minutes or years to apply.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn scatter<T: Element, I: Index>(
    cx: &Context,
    x: &View<T>,
    dim: usize,
    index: &View<I>,
    updates: &View<T>,
    mode: ScatterMode,
) -> Result<Array<T>> {
    let (index, updates) = (index.source(), updates.source());
    Array::collect(|out| run(cx, Io::Apart(x.source(), out), dim, index, updates, mode))
}

/// [`scatter`], into `out`.
///
/// # Errors
/// As [`scatter`], and [`Shape`](crate::ErrorKind::Shape) if `out` is not shaped like `x`.
pub fn scatter_into<T: Element, I: Index>(
    cx: &Context,
    x: &View<T>,
    dim: usize,
    index: &View<I>,
    updates: &View<T>,
    mode: ScatterMode,
    out: &mut ViewMut<T>,
) -> Result<()> {
    run(
        cx,
        Io::Apart(x.source(), out),
        dim,
        index.source(),
        updates.source(),
        mode,
    )
}

/// [`scatter`], in place. Every index is checked before the first write.
///
/// # Errors
/// As [`scatter`].
pub fn scatter_inplace<T: Element, I: Index>(
    cx: &Context,
    x: &mut ViewMut<T>,
    dim: usize,
    index: &View<I>,
    updates: &View<T>,
    mode: ScatterMode,
) -> Result<()> {
    run(
        cx,
        Io::InPlace(x.sink()),
        dim,
        index.source(),
        updates.source(),
        mode,
    )
}

/// A row-major tensor's elements, and its shape.
pub type Dense<'a, T> = (&'a [T], &'a [usize]);

/// The elements of [`scatter`], if the call is small, along the first axis, and would succeed.
#[inline]
pub fn scatter_small<T: Element, I: Index>(
    (x, shape): Dense<T>,
    dim: usize,
    (index, index_shape): Dense<I>,
    (updates, updates_shape): Dense<T>,
    mode: ScatterMode,
) -> Option<Vec<T>> {
    let ((&rows, row), (&count, update)) = (shape.split_first()?, updates_shape.split_first()?);
    if dim != 0 || !row.iter().eq(update) || !matches!(*index_shape, [n] | [n, 1] if n == count) {
        return None;
    }
    strided::small::scatter_rows(
        Context::new().ok()?.level(),
        (x, rows),
        index,
        updates,
        mode,
    )
}

const OP: &str = "scatter";

/// Every other operation's work is bounded by its output, which must fit in memory. Scatter's is
/// bounded by its updates, which broadcasting can make any size at no cost.
const MAX_BROADCAST: u64 = 1 << 34;

fn run(
    cx: &Context,
    io: Io,
    dim: usize,
    index: Source,
    updates: Source,
    mode: ScatterMode,
) -> Result<()> {
    let shape = &io.layout().shape;
    let Some(&len) = shape.get(dim) else {
        bail!(
            Shape,
            OP,
            "dim {dim} is not an axis of x, of shape {shape:?}"
        );
    };
    let mut expected = per_axis(shape);
    expected[dim] = count(index)?;
    if updates.shape().iter().ne(&expected) {
        let found = updates.shape();
        bail!(
            Shape,
            OP,
            "updates has shape {found:?}, but x and index call for {expected:?}"
        );
    }
    for (name, operand) in [("index", index), ("updates", updates)] {
        let layout = operand.layout();
        if layout.len() as u64 > MAX_BROADCAST && layout.may_overlap() {
            bail!(
                Shape,
                OP,
                "{name} is broadcast to {:?}, past 2^34 elements",
                layout.shape
            );
        }
    }
    strided::scatter(cx, io, dim, &Indices::check(cx, index, len)?, updates, mode)
}

fn count(index: Source) -> Result<usize> {
    match *index.shape() {
        [count] | [count, 1] => Ok(count),
        ref shape => bail!(Shape, OP, "index has shape {shape:?}, not [n] or [n, 1]"),
    }
}
