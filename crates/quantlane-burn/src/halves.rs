//! f16 and bf16 tensors, into and out of a kernel that computes in f32.

use burn::tensor::kind::Basic;
use burn::tensor::{DType, FloatDType, Tensor};
use quantlane::{Result, bf16, f16};

use crate::apply::apply_unary;

/// `x` as f32 if it is f16 or bf16, and otherwise as it is.
#[inline]
pub(crate) fn widen<const D: usize, K: Basic>(
    op: &'static str,
    name: &'static [&'static str; 1],
    x: Tensor<D, K>,
) -> Result<Tensor<D, K>> {
    match x.dtype() {
        DType::F16 => apply_unary(op, name, x, |cx, x| x.view::<f16>()?.to_f32(cx)),
        DType::BF16 => apply_unary(op, name, x, |cx, x| x.view::<bf16>()?.to_f32(cx)),
        _ => Ok(x),
    }
}

/// `y` as `dtype` if it is f32 and that is f16 or bf16, and otherwise as it is.
#[inline]
pub(crate) fn narrow<const D: usize, K: Basic>(
    op: &'static str,
    y: Tensor<D, K>,
    dtype: DType,
) -> Result<Tensor<D, K>> {
    match (y.dtype(), dtype) {
        (DType::F32, DType::F16) => {
            apply_unary(op, &["y"], y, |cx, y| y.view::<f32>()?.to_half::<f16>(cx))
        }
        (DType::F32, DType::BF16) => {
            apply_unary(op, &["y"], y, |cx, y| y.view::<f32>()?.to_half::<bf16>(cx))
        }
        _ => Ok(y),
    }
}

/// Converts the other float types to f32, and leaves the rest for the bridge to refuse.
pub(crate) fn single<const D: usize>(tensor: Tensor<D>) -> Tensor<D> {
    match tensor.dtype() {
        DType::F16 | DType::BF16 | DType::F64 => tensor.cast(FloatDType::F32),
        _ => tensor,
    }
}
