//! f16 and bf16 tensors, into and out of a kernel that computes in f32.

use std::borrow::Cow;

use candle_core::{DType, Result, Tensor};
use quantlane::{bf16, f16};

use crate::bridge::{Output, dispatch};
use crate::custom_op::{Named, apply};

/// `x` as f32 if it is f16 or bf16, and otherwise as it is.
#[inline]
pub(crate) fn widen<'a>(op: &'static str, input @ (_, x): Named<'a>) -> Result<Cow<'a, Tensor>> {
    match x.dtype() {
        DType::F16 | DType::BF16 if x.track_op() => x.to_dtype(DType::F32).map(Cow::Owned),
        DType::F16 | DType::BF16 => apply(
            op,
            [input],
            |cx, [x]| dispatch!(x: F16 | BF16 => x.to_f32(cx).map(Output::new)),
        )
        .map(Cow::Owned),
        _ => Ok(Cow::Borrowed(x)),
    }
}

/// The f32 `y` as `dtype` if that is f16 or bf16, and otherwise as it is.
#[inline]
pub(crate) fn narrow(op: &'static str, y: Tensor, dtype: DType) -> Result<Tensor> {
    match dtype {
        DType::F16 | DType::BF16 if y.track_op() => y.to_dtype(dtype),
        DType::F16 => apply(op, [("y", &y)], |cx, [y]| {
            y.view::<f32>()?.to_half::<f16>(cx).map(Output::new)
        }),
        DType::BF16 => apply(op, [("y", &y)], |cx, [y]| {
            y.view::<f32>()?.to_half::<bf16>(cx).map(Output::new)
        }),
        _ => Ok(y),
    }
}

/// Converts the other float types to f32, and leaves the rest for the bridge to refuse.
pub(crate) fn single(tensor: &Tensor) -> Result<Tensor> {
    match tensor.dtype() {
        DType::F16 | DType::BF16 | DType::F64 => tensor.detach().to_dtype(DType::F32),
        _ => Ok(tensor.clone()),
    }
}
