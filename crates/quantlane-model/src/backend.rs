//! What the layers need of a framework's tensors.

use quantlane::{
    Activation, Context, Error, Input, Output, Pool2dOptions, QParams, Quantized, Result, View,
};
use serde::{Deserialize, Serialize};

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

/// A result with the error of the backend `B`.
pub type Outcome<R, B> = Result<R, <B as Backend>::Error>;

/// A kernel's call, on views of its operands.
pub type Work<'a> = &'a dyn Fn(&Context, &[Input]) -> Result<Output>;

/// A framework's tensors.
pub trait Backend: Sized {
    /// A tensor of floats.
    type Floats: Clone;
    /// A tensor of u8.
    type Codes: Clone;
    /// The framework's error.
    type Error: From<Error>;

    /// Runs `work` on one to three `operands`, which errors call `names`.
    ///
    /// It widens f16 and bf16 to f32, and rounds a float result once to the first operand's type. It
    /// never loses a gradient: a tracked operand is an error, either now or in the backward pass.
    fn apply<const N: usize>(
        op: &'static str,
        names: &'static [&'static str],
        operands: [Data<Self>; N],
        work: Work,
    ) -> Outcome<Data<Self>, Self>;

    /// Refuses a tracked `x`, if [`apply`](Self::apply) would leave that to the backward pass.
    fn refuse_tracked(
        _op: &'static str,
        _name: &'static str,
        _x: &Data<Self>,
    ) -> Outcome<(), Self> {
        Ok(())
    }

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

    /// `len` places of `axis`, from `start` on. There may be none.
    fn narrow(
        x: &Self::Floats,
        axis: usize,
        start: usize,
        len: usize,
    ) -> Outcome<Self::Floats, Self>;

    /// `parts`, one after another along `axis`.
    fn cat(parts: Vec<Self::Floats>, axis: usize) -> Outcome<Self::Floats, Self>;

    /// The framework's own `a + b`, with broadcasting.
    fn add(a: Self::Floats, b: Self::Floats) -> Outcome<Self::Floats, Self>;

    /// The framework's own `a * b`, with broadcasting.
    fn multiply(a: Self::Floats, b: Self::Floats) -> Outcome<Self::Floats, Self>;

    /// The framework's own form of `activation`.
    fn activate(x: Self::Floats, activation: Activation) -> Outcome<Self::Floats, Self>;
}

/// An operand or a result.
pub enum Data<B: Backend> {
    /// Its values.
    Floats(B::Floats),
    /// Its codes.
    Codes(Quantized<B::Codes>),
}

impl<B: Backend> Data<B> {
    /// # Panics
    /// If it is codes.
    pub fn into_floats(self) -> B::Floats {
        match self {
            Self::Floats(x) => x,
            Self::Codes(_) => unreachable!("floats were asked for"),
        }
    }

    /// # Panics
    /// If it is floats.
    pub fn into_codes(self) -> Quantized<B::Codes> {
        match self {
            Self::Codes(x) => x,
            Self::Floats(_) => unreachable!("codes were asked for"),
        }
    }
}

impl<B: Backend> Clone for Data<B> {
    fn clone(&self) -> Self {
        match self {
            Self::Floats(x) => Self::Floats(x.clone()),
            Self::Codes(x) => Self::Codes(x.clone()),
        }
    }
}

/// A backend's batches of images.
pub trait Images: Backend {
    /// The shape of `x`.
    fn codes_shape(x: &Self::Codes) -> Vec<usize>;

    /// The adapter's `relu`, which keeps a NaN.
    fn relu(x: Self::Floats) -> Outcome<Self::Floats, Self>;

    /// [`quantized_cat`](quantlane::quantized_cat) along the channels.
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
