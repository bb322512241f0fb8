//! What a plan needs of a framework.

use quantlane::{Conv2dOptions, ConvTransposeOptions, Error, QEmbedding, Result};
use serde::{Deserialize, Serialize};

use super::strided::Strided;
use crate::backend::{FloatType, Images};

/// The element type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    /// Floats.
    Float(FloatType),
    /// Signed integers of so many bits.
    Int(u8),
    /// Unsigned ones.
    UInt(u8),
    /// Booleans.
    Bool,
}

impl Type {
    pub(crate) const F32: Self = Self::Float(FloatType::F32);

    /// Whether it is a float of any width.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_))
    }
}

/// A backend whose `Floats` are tensors of any rank and type, with strides that can be set.
pub trait Runtime: Images<Floats: Send + Sync, Error = Error> + 'static {
    /// One of the framework's own operations.
    type Native: Clone + Send + Sync;

    /// Runs `op` in the framework, for all its results.
    fn interpret(
        op: &Self::Native,
        operands: impl Iterator<Item = Self::Floats>,
    ) -> Vec<Self::Floats>;

    /// What the framework calls `op`.
    fn describe(op: &Self::Native) -> String;

    /// Where the elements of `x` lie in its buffer.
    fn layout(x: &Self::Floats) -> Strided;

    /// Other elements of the buffer of `x`.
    fn with_layout(x: Self::Floats, layout: Strided) -> Self::Floats;

    /// `x` in row-major order, in a buffer that holds nothing else.
    fn compact(x: Self::Floats) -> Self::Floats;

    /// A tensor of `dtype` with these row-major values.
    fn from_values(values: Vec<f32>, shape: &[usize], dtype: Type) -> Self::Floats;

    /// The row-major values of `x`, of any type.
    fn values(x: &Self::Floats) -> Vec<f64>;

    /// `chosen` where `mask` is true, and `other` elsewhere. All have one shape.
    fn choose(mask: Self::Floats, chosen: Self::Floats, other: Self::Floats) -> Self::Floats;

    /// The product of two matrices.
    fn matmul(a: Self::Floats, b: Self::Floats) -> Self::Floats;

    /// A convolution of images.
    fn convolve(
        x: Self::Floats,
        weight: Self::Floats,
        bias: Option<Self::Floats>,
        options: Conv2dOptions,
    ) -> Self::Floats;

    /// A transposed one, whose `weight` is `[in, out / groups, h, w]`.
    fn convolve_transposed(
        x: Self::Floats,
        weight: Self::Floats,
        bias: Option<Self::Floats>,
        options: ConvTransposeOptions,
    ) -> Self::Floats;

    /// The rows of a `table` for a vector of `ids`.
    fn rows(table: Self::Floats, ids: Self::Floats) -> Self::Floats;

    /// The same, of a quantized table.
    fn look_up(table: &QEmbedding, ids: Self::Floats) -> Result<Self::Floats>;
}

/// `x` as `shape`, with a copy only if no strides give that.
pub(crate) fn reshape<R: Runtime>(x: R::Floats, shape: &[usize]) -> R::Floats {
    let layout = R::layout(&x);
    if layout.shape[..] == *shape {
        return x;
    }
    match layout.reshaped(shape) {
        Some(layout) => R::with_layout(x, layout),
        None => R::with_layout(R::compact(x), Strided::row_major(shape)),
    }
}

/// The view of `x` that `change` makes of its layout.
pub(crate) fn restride<R: Runtime>(
    x: R::Floats,
    change: impl FnOnce(&Strided) -> Strided,
) -> R::Floats {
    let layout = change(&R::layout(&x));
    R::with_layout(x, layout)
}
