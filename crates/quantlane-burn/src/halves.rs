//! f16 and bf16 tensors, into and out of a kernel that computes in f32.

use burn::tensor::kind::Basic;
use burn::tensor::{DType, Tensor};
use quantlane::{Result, adapter, bf16, f16};

use crate::apply::apply_unary;

/// `x` as f32 if it is f16 or bf16, and otherwise as it is.
#[inline]
pub(crate) fn widen<const D: usize, K: Basic>(
    op: &'static str,
    name: &'static [&'static str; 1],
    x: Tensor<D, K>,
) -> Result<Tensor<D, K>> {
    match x.dtype() {
        DType::F16 => apply_unary(op, name, x, |cx, x| {
            adapter::widen::<f16>(cx, op, &x.view()?)
        }),
        DType::BF16 => apply_unary(op, name, x, |cx, x| {
            adapter::widen::<bf16>(cx, op, &x.view()?)
        }),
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
        (DType::F32, DType::F16) => apply_unary(op, &["y"], y, |cx, y| {
            adapter::narrow::<f16>(cx, op, &y.view()?)
        }),
        (DType::F32, DType::BF16) => apply_unary(op, &["y"], y, |cx, y| {
            adapter::narrow::<bf16>(cx, op, &y.view()?)
        }),
        _ => Ok(y),
    }
}
