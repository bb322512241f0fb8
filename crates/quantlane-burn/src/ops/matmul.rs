//! The integer matrix product.

use burn::tensor::{Int, Tensor};
use quantlane::{Result, View};

use crate::apply::apply_unary;
use crate::context::context;

/// The right operand of [`matmul_integer`], packed once for many products. Clones share it.
#[derive(Clone, Debug)]
pub struct PackedMatrix(quantlane::PackedMatrix);

impl PackedMatrix {
    /// Packs the row-major `b`, of `shape` `[k, n]`. `zero_points` is empty, or has one entry, or
    /// one for each column.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `b` or the zero points do not fit `shape`, or `k` is
    /// above 32,768.
    pub fn new(b: &[i8], shape: [usize; 2], zero_points: &[i8]) -> Result<Self> {
        quantlane::PackedMatrix::new(&context()?, &View::new(b, &shape)?, zero_points).map(Self)
    }

    /// `[k, n]`.
    pub fn shape(&self) -> [usize; 2] {
        self.0.shape()
    }

    /// The memory that the packed weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }
}

/// `(a - a_zero_point) · (b - its zero points)`, for u8 `a` of shape `[.., k]`, giving i32 `[.., n]`.
///
/// This is ONNX's `MatMulInteger`, exact over the full range of both operands.
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{PackedMatrix, matmul_integer};
///
/// let b = PackedMatrix::new(&[127; 4], [4, 1], &[])?;
/// let a = Tensor::<2, Int>::from_data([[255u8; 4]], (&Device::flex(), DType::U8));
/// assert_eq!(matmul_integer(a, 0, &b)?.into_data(), [[129_540i32]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless `a` is u8, and [`Shape`](crate::ErrorKind::Shape)
/// unless its last axis is `k` long.
pub fn matmul_integer<const D: usize>(
    a: Tensor<D, Int>,
    a_zero_point: u8,
    b: &PackedMatrix,
) -> Result<Tensor<D, Int>> {
    apply_unary("matmul_integer", &["a"], a, |cx, a| {
        quantlane::matmul_integer(cx, &a.view()?, a_zero_point, &b.0)
    })
}
