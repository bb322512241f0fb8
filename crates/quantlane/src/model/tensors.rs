//! What the layers need of a framework's tensors.

use serde::{Deserialize, Serialize};

use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::conv::window::Pool2dOptions;
use crate::error::{Error, Result};
use crate::layers::FloatsOrCodes;
use crate::quantized::{QParams, Quantized};
use crate::view::View;

/// The element type of a float tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum FloatType {
    F16,
    Bf16,
    #[default]
    F32,
    F64,
}

/// A result with the error of the framework `T`.
pub(super) type Outcome<R, T> = Result<R, <T as Tensors>::Error>;

/// A framework's float tensors.
pub trait Tensors: Sized {
    /// A tensor of floats.
    type Floats: Clone;
    /// The framework's error.
    type Error: From<Error>;

    /// Lends `x` to `read`, as f32.
    fn read<R>(
        x: &Self::Floats,
        read: impl FnMut(&Context, &View<f32>) -> Result<R>,
    ) -> Outcome<R, Self>;

    /// The shape of `x`.
    fn shape(x: &Self::Floats) -> Vec<usize>;

    /// The element type of `x`.
    fn dtype(x: &Self::Floats) -> FloatType;

    /// `x` with another element type.
    fn cast(x: Self::Floats, dtype: FloatType) -> Outcome<Self::Floats, Self>;
}

/// A batch of images.
pub enum Data<T: Images> {
    /// Their values.
    Floats(T::Floats),
    /// Their codes.
    Codes(Quantized<T::Codes>),
}

impl<T: Images> Clone for Data<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Floats(x) => Self::Floats(x.clone()),
            Self::Codes(x) => Self::Codes(x.clone()),
        }
    }
}

/// Runs on one operand or two.
pub type Work<'a, T> = &'a dyn Fn(&Context, &[FloatsOrCodes]) -> Result<Array<T>>;

/// A framework's batches of images.
pub trait Images: Tensors {
    /// A tensor of u8.
    type Codes: Clone;

    /// The shape of `x`.
    fn codes_shape(x: &Self::Codes) -> Vec<usize>;

    /// The floats that `work` makes of `operands`.
    fn floats(
        op: &'static str,
        operands: &[&Data<Self>],
        work: Work<f32>,
    ) -> Outcome<Self::Floats, Self>;

    /// The codes that `work` makes of `operands`.
    fn codes(
        op: &'static str,
        operands: &[&Data<Self>],
        work: Work<u8>,
    ) -> Outcome<Self::Codes, Self>;

    /// The framework's own `activation(a + b)`, with broadcasting.
    fn add(a: Self::Floats, b: Self::Floats, activation: Activation)
    -> Outcome<Self::Floats, Self>;

    /// The adapter's `relu`, which keeps a NaN.
    fn relu(x: Self::Floats) -> Outcome<Self::Floats, Self>;

    /// The framework's own `a * b`, with broadcasting.
    fn multiply(a: Self::Floats, b: Self::Floats) -> Outcome<Self::Floats, Self>;

    /// The framework's own join along the channels.
    fn cat(parts: Vec<Self::Floats>) -> Outcome<Self::Floats, Self>;

    /// [`quantized_cat`](crate::quantized_cat) along the channels.
    fn cat_codes(parts: &[&Quantized<Self::Codes>], output: QParams) -> Outcome<Self::Codes, Self>;

    /// The framework's own choice of these rows and columns.
    fn select(x: Self::Floats, places: [Vec<u32>; 2]) -> Outcome<Self::Floats, Self>;

    /// The framework's own mean of whole windows, with zeros for padding and no ceil mode, times the
    /// row-major `factors` of its pixels.
    fn avg_pool(
        x: Self::Floats,
        options: Pool2dOptions,
        factors: Vec<f32>,
    ) -> Outcome<Self::Floats, Self>;

    /// The framework's own max pooling. The options have no ceil mode.
    fn max_pool(x: Self::Floats, options: Pool2dOptions) -> Outcome<Self::Floats, Self>;

    /// The framework's own mean of each channel, as `[n, c, 1, 1]`.
    fn mean(x: Self::Floats) -> Outcome<Self::Floats, Self>;
}
