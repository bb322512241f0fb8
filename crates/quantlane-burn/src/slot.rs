//! An operand in the form that Burn's dispatch can route to a backend.

use burn::backend::tensor::{BoolTensor, FloatTensor, IntTensor};
use burn::backend::{Backend, ExtensionType};
use burn::tensor::DType;

/// A tensor of any kind, or the place of an operand that the operation does not have.
#[derive(ExtensionType)]
pub(crate) enum Slot<B: Backend> {
    Float(FloatTensor<B>),
    Int(IntTensor<B>),
    Bool(BoolTensor<B>),
    Empty,
}

impl<B, T> Slot<B>
where
    B: Backend<IntTensorPrimitive = T, BoolTensorPrimitive = T>,
{
    /// Files `tensor` under its kind. `float` converts it if the backend's floats are not a `T`.
    pub(crate) fn new(tensor: T, dtype: DType, float: impl FnOnce(T) -> FloatTensor<B>) -> Self {
        match dtype {
            DType::Bool(_) => Self::Bool(tensor),
            dtype if dtype.is_float() => Self::Float(float(tensor)),
            _ => Self::Int(tensor),
        }
    }

    pub(crate) fn into_inner(self, float: impl FnOnce(FloatTensor<B>) -> T) -> Option<T> {
        match self {
            Self::Float(tensor) => Some(float(tensor)),
            Self::Int(tensor) | Self::Bool(tensor) => Some(tensor),
            Self::Empty => None,
        }
    }
}
