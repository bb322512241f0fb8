//! The integer matrix product.

use std::fmt;
use std::sync::Arc;

use crate::array::Array;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::gemm::{self, Matrix, Stages};
use crate::input::Activations;
use crate::view::{View, ViewMut};

/// The right operand of [`matmul_integer`], packed once for many products. Clones share it.
///
/// It is packed for one instruction set, and is multiplied with that one under any [`Context`].
#[derive(Clone)]
pub struct PackedMatrix(pub(crate) Arc<Matrix>);

impl PackedMatrix {
    /// Packs `b`, shaped `[k, n]`. `zero_points` is empty, or has one entry, or one for each column.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `b` is not a matrix, `k` is above 32,768 or the zero
    /// points do not fit, and [`Allocation`](crate::ErrorKind::Allocation) if `b` is too large.
    pub fn new(cx: &Context, b: &View<i8>, zero_points: &[i8]) -> Result<Self> {
        let op = "PackedMatrix";
        let &[_, columns] = b.shape() else {
            bail!(Shape, op, "b has shape {:?}, not [k, n]", b.shape());
        };
        let zeros = gemm::weight_zeros(op, zero_points, columns)?;
        Ok(Self(Arc::new(Matrix::new(cx, op, b, zeros.as_deref())?)))
    }

    /// `[k, n]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.0.depth(), self.0.columns()]
    }

    /// The memory that the packed weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.0.bytes()
    }
}

impl fmt::Debug for PackedMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedMatrix").field(&self.shape()).finish()
    }
}

/// `(a - a_zero_point) · (b - its zero points)`, for `a` of shape `[.., k]`, giving `[.., n]`.
///
/// This is ONNX's `MatMulInteger`, exact over the full range of both operands.
///
/// ```
/// use quantlane::{Context, PackedMatrix, View};
///
/// let cx = Context::new()?;
/// let b = PackedMatrix::new(&cx, &View::new(&[127i8; 4], &[4, 1])?, &[])?;
/// let product = quantlane::matmul_integer(&cx, &View::new(&[255u8; 4], &[1, 4])?, 0, &b)?;
/// assert_eq!(product.into_vec(), [129_540]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if the last axis of `a` is not `k` long, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn matmul_integer(
    cx: &Context,
    a: &View<u8>,
    a_zero_point: u8,
    b: &PackedMatrix,
) -> Result<Array<i32>> {
    let a = Activations::integer(a, a_zero_point);
    Array::collect(|out| gemm::product(cx, "matmul_integer", a, &b.0, Stages::default(), out))
}

/// [`matmul_integer`], into `out`.
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) unless `a` is `[.., k]` and `out` is `[.., n]`.
pub fn matmul_integer_into(
    cx: &Context,
    a: &View<u8>,
    a_zero_point: u8,
    b: &PackedMatrix,
    out: &mut ViewMut<i32>,
) -> Result<()> {
    let a = Activations::integer(a, a_zero_point);
    gemm::product(cx, "matmul_integer", a, &b.0, Stages::default(), out)
}
