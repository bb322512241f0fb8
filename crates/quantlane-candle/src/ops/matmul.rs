//! The integer matrix product.

use candle_core::{Result, Tensor};

use crate::bridge::Output;
use crate::custom_op::apply;
use crate::threads::with_context;

quantlane_model::packed_matrix!();

/// `(a - a_zero_point) · (b - its zero points)`, for u8 `a` of shape `[.., k]`, giving i32 `[.., n]`.
///
/// This is ONNX's `MatMulInteger`, exact over the full range of both operands.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{PackedMatrix, matmul_integer};
///
/// let b = PackedMatrix::new(&[127; 4], [4, 1], &[])?;
/// let a = Tensor::new(&[[255u8; 4]], &Device::Cpu)?;
/// assert_eq!(matmul_integer(&a, 0, &b)?.to_vec2::<i32>()?, [[129_540]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless `a` is u8, and [`Shape`](crate::ErrorKind::Shape)
/// unless its last axis is `k` long.
pub fn matmul_integer(a: &Tensor, a_zero_point: u8, b: &PackedMatrix) -> Result<Tensor> {
    apply("matmul_integer", [("a", a)], |cx, [a]| {
        quantlane::matmul_integer(cx, &a.view()?, a_zero_point, &b.0).map(Output::new)
    })
}
