//! The integer matrix product.

use burn::tensor::{Int, Tensor};
use quantlane::Result;

use crate::apply::apply_unary;
use crate::context::with_context;

quantlane_model::packed_matrix!();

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
