//! Between Burn's tensors of three kinds, and a plan's of one.

use burn::backend::flex::FlexTensor;
use burn::backend::{BackendTensor, DispatchTensor, DispatchTensorKind};
use burn::tensor::{DType, Device};
use burn_ir::TensorId;
use quantlane_model::graph::Type;

use crate::backend::{self, float_type};

/// The one of three that is for `dtype`.
pub(super) fn by_kind<T>(dtype: DType, [float, int, bool]: [T; 3]) -> T {
    match dtype {
        DType::Bool(_) => bool,
        _ if dtype.is_float() => float,
        _ => int,
    }
}

pub(super) fn type_of(dtype: DType) -> Type {
    let bits = 8 * dtype.size() as u8;
    let int = if dtype.is_uint() {
        Type::UInt(bits)
    } else {
        Type::Int(bits)
    };
    by_kind(dtype, [Type::Float(float_type(dtype)), int, Type::Bool])
}

pub(super) fn dtype_of(dtype: Type) -> DType {
    match dtype {
        Type::Float(float) => backend::dtype_of(float).into(),
        Type::Int(8) => DType::I8,
        Type::Int(16) => DType::I16,
        Type::Int(32) => DType::I32,
        Type::Int(_) => DType::I64,
        Type::UInt(8) => DType::U8,
        Type::UInt(16) => DType::U16,
        Type::UInt(32) => DType::U32,
        Type::UInt(_) => DType::U64,
        Type::Bool => Device::flex().settings().bool_dtype.into(),
    }
}

pub(super) fn from_flex(x: FlexTensor) -> DispatchTensor {
    let kind = by_kind(
        x.dtype(),
        [
            BackendTensor::Float,
            BackendTensor::Int,
            BackendTensor::Bool,
        ],
    );
    DispatchTensor {
        kind: DispatchTensorKind::Flex(kind(x)),
        autodiff: Default::default(),
    }
}

/// `x`, if it is on Flex, with no autodiff and not quantized.
pub(super) fn try_to_flex(x: DispatchTensor) -> Result<FlexTensor, Box<DispatchTensor>> {
    use BackendTensor::{Bool, Float, Int};
    match x.kind {
        DispatchTensorKind::Flex(Float(x) | Int(x) | Bool(x)) => Ok(x),
        kind => Err(Box::new(DispatchTensor { kind, ..x })),
    }
}

/// [`try_to_flex`], where it is known to be.
pub(super) fn to_flex(x: DispatchTensor) -> FlexTensor {
    try_to_flex(x).unwrap_or_else(|_| unreachable!("it was made on Flex"))
}

/// What the recorded operations call `x`, if it is on a capture device.
pub(super) fn captured_id(x: &DispatchTensor) -> Option<TensorId> {
    use BackendTensor::{Bool, Float, Int};
    match &x.kind {
        DispatchTensorKind::Capture(Float(x) | Int(x) | Bool(x)) => Some(x.id()),
        _ => None,
    }
}
