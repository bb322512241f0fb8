//! Validated, strided views of borrowed memory.

use std::fmt;

use crate::element::Element;
use crate::error::{Result, bail};
use crate::layout::Layout;

/// A tensor that lies in a borrowed slice: the input of every operation.
///
/// ```
/// use quantlane::View;
///
/// let data = [1, 2, 3, 4, 5, 6];
/// let matrix = View::new(&data, &[2, 3])?;
/// let transposed = View::strided(&data, 0, &[3, 2], &[1, 3])?;
/// let flipped = View::strided(&data, 5, &[6], &[-1])?;
/// assert!(View::strided(&data, 0, &[4], &[2]).is_err());
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct View<'a, T> {
    data: &'a [T],
    layout: Layout,
}

impl<'a, T: Element> View<'a, T> {
    /// Views all of `data`, in row-major order.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `shape` does not have `data.len()` elements.
    pub fn new(data: &'a [T], shape: &[usize]) -> Result<Self> {
        let layout = Layout::covering("View::new", data.len(), shape)?;
        Ok(Self { data, layout })
    }

    /// Views element `[i, j, ..]` at `data[offset + i * strides[0] + j * strides[1] + ..]`.
    /// Strides may be zero or negative, and elements may overlap.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if an element falls outside `data`, the ranks differ,
    /// or the number of elements overflows.
    #[inline]
    pub fn strided(
        data: &'a [T],
        offset: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        let layout = Layout::within("View::strided", data.len(), offset, shape, strides)?;
        Ok(Self { data, layout })
    }

    /// Views the elements of `data` at `layout`.
    pub(crate) fn at(data: &'a [T], layout: &Layout) -> Result<Self> {
        Self::strided(data, layout.offset, &layout.shape, &layout.strides)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The buffer, the offset and the strides, as [`strided`](Self::strided) takes them.
    #[doc(hidden)]
    pub fn raw_parts(&self) -> (&'a [T], usize, &[isize]) {
        (self.data, self.layout.offset, &self.layout.strides)
    }

    pub(crate) fn parts(&self) -> (&'a [T], &Layout) {
        (self.data, &self.layout)
    }
}

impl<'a, T: Element> From<&'a [T]> for View<'a, T> {
    fn from(data: &'a [T]) -> Self {
        let layout = Layout::vector(data.len());
        Self { data, layout }
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for View<'a, T> {
    fn from(data: &'a [T; N]) -> Self {
        Self::from(&data[..])
    }
}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("View").field(&self.layout).finish()
    }
}

/// A tensor that lies in a mutably borrowed slice, with no two elements at one address.
///
/// Operations write its elements and leave the rest of the slice alone.
///
/// ```
/// use quantlane::ViewMut;
///
/// let mut data = [0.0f32; 6];
/// let first_column = ViewMut::strided(&mut data, 0, &[2], &[3])?;
/// assert!(ViewMut::strided(&mut data, 0, &[2, 3], &[0, 1]).is_err());
/// # Ok::<(), quantlane::Error>(())
/// ```
pub struct ViewMut<'a, T> {
    data: &'a mut [T],
    layout: Layout,
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Views all of `data`, in row-major order.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `shape` does not have `data.len()` elements.
    pub fn new(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        let layout = Layout::covering("ViewMut::new", data.len(), shape)?;
        Ok(Self { data, layout })
    }

    /// Views `data` as [`View::strided`] does.
    ///
    /// # Errors
    /// As [`View::strided`], and [`Shape`](crate::ErrorKind::Shape) if elements may overlap: each
    /// stride must step past all that the smaller strides reach.
    pub fn strided(
        data: &'a mut [T],
        offset: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        let op = "ViewMut::strided";
        let layout = Layout::within(op, data.len(), offset, shape, strides)?;
        if layout.may_overlap() {
            bail!(
                Shape,
                op,
                "shape {shape:?} with strides {strides:?} overlaps itself"
            );
        }
        Ok(Self { data, layout })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The same elements, to read.
    pub fn view(&self) -> View<'_, T> {
        View {
            data: self.data,
            layout: self.layout.clone(),
        }
    }

    pub(crate) fn parts(&mut self) -> (&mut [T], &Layout) {
        (self.data, &self.layout)
    }
}

impl<'a, T: Element> From<&'a mut [T]> for ViewMut<'a, T> {
    fn from(data: &'a mut [T]) -> Self {
        let layout = Layout::vector(data.len());
        Self { data, layout }
    }
}

impl<'a, T: Element, const N: usize> From<&'a mut [T; N]> for ViewMut<'a, T> {
    fn from(data: &'a mut [T; N]) -> Self {
        Self::from(&mut data[..])
    }
}

impl<T> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ViewMut").field(&self.layout).finish()
    }
}
