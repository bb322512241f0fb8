//! The owned result of an operation.

use crate::buffer::{reserved, zeroed};
use crate::context::Context;
use crate::element::{Code, Element};
use crate::error::Result;
use crate::layout::Layout;
use crate::quantized::{Quantization, Quantized};
use crate::strided::{self, Allocation, Output};
use crate::view::{View, ViewMut};

/// A tensor that owns its elements, with no gaps between them.
///
/// It is row-major, with one exception: an operation on quantized images keeps them
/// [channels-last](Self::is_channels_last), so that a chain of them never transposes.
#[derive(Clone, Debug)]
pub struct Array<T> {
    data: Vec<T>,
    layout: Layout,
}

impl<T: Element> Array<T> {
    /// One of these row-major elements.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) unless they are as many as `shape` has.
    pub fn new(data: Vec<T>, shape: &[usize]) -> Result<Self> {
        let layout = Layout::covering("Array::new", data.len(), shape)?;
        Ok(Self { data, layout })
    }

    /// Returns what `op` writes to its output.
    pub(crate) fn collect(op: impl FnOnce(&mut dyn Output) -> Result<()>) -> Result<Self> {
        let (data, layout) = (Vec::new(), Layout::vector(0));
        let mut out = Allocation { data, layout };
        op(&mut out)?;
        Ok(Self::from_parts(out.data, out.layout))
    }

    pub(crate) fn from_parts(data: Vec<T>, layout: Layout) -> Self {
        Self { data, layout }
    }

    /// A copy, or an error from `op` if there is no room for it.
    pub(crate) fn try_clone(&self, op: &'static str) -> Result<Self> {
        let mut data = reserved(op, self.data.len())?;
        data.extend_from_slice(&self.data);
        Ok(Self::from_parts(data, self.layout.clone()))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// How far apart, in elements of the storage, the neighbours along each axis are.
    pub fn strides(&self) -> &[isize] {
        &self.layout.strides
    }

    /// Whether this is shaped `[n, c, h, w]` but stored as `[n, h, w, c]`, and not row-major.
    pub fn is_channels_last(&self) -> bool {
        !self.data.is_empty() && !self.layout.is_row_major()
    }

    /// The array as the input of another operation.
    pub fn view(&self) -> View<'_, T> {
        View::strided(&self.data, 0, &self.layout.shape, &self.layout.strides)
            .expect("an array's layout covers its data")
    }

    /// The array as the output of another operation.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::strided(&mut self.data, 0, &self.layout.shape, &self.layout.strides)
            .expect("an array's layout covers its data")
    }

    /// The elements as they lie in memory, which [`strides`](Self::strides) describes. Never copies.
    pub fn into_storage(self) -> Vec<T> {
        self.data
    }

    /// The elements in row-major order. Copies only a channels-last array.
    ///
    /// # Panics
    /// Where [`try_into_vec`](Self::try_into_vec) gives an error.
    pub fn into_vec(self) -> Vec<T> {
        self.try_into_vec()
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// [`into_vec`](Self::into_vec), for a caller that may run out of memory.
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for the copy.
    pub fn try_into_vec(self) -> Result<Vec<T>> {
        if !self.is_channels_last() {
            return Ok(self.data);
        }
        let (cx, op) = (Context::new().unwrap_or(Context::PORTABLE), "into_vec");
        let mut data = zeroed(op, self.data.len())?;
        strided::copy(
            &cx,
            op,
            self.view().source(),
            &mut ViewMut::new(&mut data, self.shape())?,
        )?;
        Ok(data)
    }
}

impl<T: Code, P: Quantization> Quantized<Array<T>, P> {
    /// The array as the input of another operation.
    pub fn view(&self) -> Quantized<View<'_, T>, P> {
        Quantized::new(self.codes.view(), self.params.clone())
    }
}
