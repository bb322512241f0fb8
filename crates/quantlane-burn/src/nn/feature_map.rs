//! What blocks pass to each other.

use std::fmt;

use burn::backend::DispatchTensor;
use burn::tensor::kind::Basic;
use burn::tensor::{Int, Tensor, TensorData};
use burn_nn::PaddingConfig2d;
use burn_nn::pool::{AvgPool2dConfig, MaxPool2dConfig};
use quantlane::adapter::{Data, FloatType, Images, Tensors, Value, Work};
use quantlane::{Activation, Context, Error, Pool2dOptions, QParams, Quantized, Result, View};

use super::builtin::{OP, activate, dtype_of, float_type};
use crate::apply::{apply_kernel, apply_unary, inspect};
use crate::layers::weights::single;
use crate::operand::Element;
use crate::ops::combine::quantized_cat;
use crate::ops::relu::relu;

/// A batch of images, `[n, c, h, w]`, between blocks: floats, or u8 codes once the model is
/// calibrated and quantized. Clones share the elements.
///
/// Make one with `FeatureMap::from(tensor)`.
#[derive(Clone)]
pub struct FeatureMap(pub(super) Value<Burn<4>>);

impl FeatureMap {
    /// Its values, of the type that they have in the float model.
    ///
    /// # Errors
    /// If there is no memory for them.
    pub fn to_tensor(&self) -> Result<Tensor<4>> {
        self.0.to_floats()
    }

    /// Its shape.
    pub fn dims(&self) -> [usize; 4] {
        match &self.0.data {
            Data::Floats(x) => x.dims(),
            Data::Codes(x) => x.codes().dims(),
        }
    }

    /// Its codes, if it holds codes.
    pub fn to_codes(&self) -> Option<Quantized<Tensor<4, Int>>> {
        match &self.0.data {
            Data::Floats(_) => None,
            Data::Codes(x) => Some(x.clone()),
        }
    }

    /// Whether it holds codes.
    pub fn is_quantized(&self) -> bool {
        matches!(self.0.data, Data::Codes(_))
    }

    /// The largest value in each window. Padding takes no part.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape), as [`max_pool2d`](crate::max_pool2d) gives it.
    pub fn max_pool2d(&self, options: Pool2dOptions) -> Result<Self> {
        self.0.max_pool(options).map(Self)
    }

    /// The mean of each window.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape), as [`avg_pool2d`](crate::avg_pool2d) gives it.
    pub fn avg_pool2d(&self, options: Pool2dOptions) -> Result<Self> {
        self.0.avg_pool(options).map(Self)
    }

    /// The same images at `size`, as [`upsample_nearest2d`](crate::upsample_nearest2d) makes them.
    ///
    /// # Errors
    /// If they have no pixels.
    pub fn upsample_nearest2d(&self, size: [usize; 2]) -> Result<Self> {
        self.0.upsample(size).map(Self)
    }

    /// The mean of each channel, as `[n, c, 1, 1]`.
    ///
    /// # Errors
    /// As [`global_avg_pool2d`](crate::global_avg_pool2d).
    pub fn global_avg_pool2d(&self) -> Result<Tensor<4>> {
        self.0.global_avg_pool()
    }
}

impl From<Tensor<4>> for FeatureMap {
    fn from(x: Tensor<4>) -> Self {
        Self(Value::new(Data::Floats(x)))
    }
}

impl From<Quantized<Tensor<4, Int>>> for FeatureMap {
    fn from(x: Quantized<Tensor<4, Int>>) -> Self {
        Self(Value::new(Data::Codes(x)))
    }
}

impl fmt::Debug for FeatureMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.data {
            Data::Floats(x) => f.debug_tuple("FeatureMap").field(x).finish(),
            Data::Codes(x) => f.debug_tuple("FeatureMap").field(x).finish(),
        }
    }
}

/// Tensors of rank `D`.
pub(super) struct Burn<const D: usize>;

fn run<T: Element, Out: Basic>(
    op: &'static str,
    operands: &[&Data<Burn<4>>],
    work: Work<T>,
) -> Result<Tensor<4, Out>> {
    let other = operands.get(1).map(|other| match other {
        Data::Floats(x) => (single(x.clone()).into_dispatch(), None),
        Data::Codes(x) => (x.codes().clone().into_dispatch(), Some(*x.params())),
    });
    match operands[0] {
        Data::Floats(x) => run_on(op, (single(x.clone()), None), other, work),
        Data::Codes(x) => run_on(op, (x.codes().clone(), Some(*x.params())), other, work),
    }
}

fn run_on<T: Element, In: Basic, Out: Basic>(
    op: &'static str,
    (x, params): (Tensor<4, In>, Option<QParams>),
    other: Option<(DispatchTensor, Option<QParams>)>,
    work: Work<T>,
) -> Result<Tensor<4, Out>> {
    let Some((other, other_params)) = other else {
        return apply_unary(op, &["x"], x, |cx, x| {
            work(cx, &[x.floats_or_codes(params)?])
        });
    };
    apply_kernel(op, &["x", "the other term"], x, [other], |cx, x, rest| {
        work(
            cx,
            &[
                x.floats_or_codes(params)?,
                rest[0].floats_or_codes(other_params)?,
            ],
        )
    })
}

impl<const D: usize> Tensors for Burn<D> {
    type Floats = Tensor<D>;
    type Error = Error;

    fn read<R>(
        x: &Tensor<D>,
        mut read: impl FnMut(&Context, &View<f32>) -> Result<R>,
    ) -> Result<R> {
        inspect(OP, &["x"], single(x.clone()), |cx, x| read(cx, &x.view()?))
    }

    fn shape(x: &Tensor<D>) -> Vec<usize> {
        x.dims().to_vec()
    }

    fn dtype(x: &Tensor<D>) -> FloatType {
        float_type(x.dtype())
    }

    fn cast(x: Tensor<D>, dtype: FloatType) -> Result<Tensor<D>> {
        Ok(if Self::dtype(&x) == dtype {
            x
        } else {
            x.cast(dtype_of(dtype))
        })
    }
}

impl Images for Burn<4> {
    type Codes = Tensor<4, Int>;

    fn codes_shape(x: &Tensor<4, Int>) -> Vec<usize> {
        x.dims().to_vec()
    }

    fn floats(op: &'static str, operands: &[&Data<Self>], work: Work<f32>) -> Result<Tensor<4>> {
        run(op, operands, work)
    }

    fn codes(op: &'static str, operands: &[&Data<Self>], work: Work<u8>) -> Result<Tensor<4, Int>> {
        run(op, operands, work)
    }

    fn add(a: Tensor<4>, b: Tensor<4>, activation: Activation) -> Result<Tensor<4>> {
        activate(a + b, activation)
    }

    fn relu(x: Tensor<4>) -> Result<Tensor<4>> {
        relu(x)
    }

    fn multiply(a: Tensor<4>, b: Tensor<4>) -> Result<Tensor<4>> {
        Ok(a * b)
    }

    fn cat(parts: Vec<Tensor<4>>) -> Result<Tensor<4>> {
        Ok(Tensor::cat(parts, 1))
    }

    fn cat_codes(parts: &[&Quantized<Tensor<4, Int>>], output: QParams) -> Result<Tensor<4, Int>> {
        quantized_cat(parts.iter().copied().cloned().collect(), 1, output)
            .map(Quantized::into_codes)
    }

    fn select(x: Tensor<4>, places: [Vec<u32>; 2]) -> Result<Tensor<4>> {
        let [rows, columns] =
            places.map(|places| Tensor::<1, Int>::from_data(&places[..], &x.device()));
        Ok(x.select(3, columns).select(2, rows))
    }

    fn avg_pool(x: Tensor<4>, options: Pool2dOptions, factors: Vec<f32>) -> Result<Tensor<4>> {
        let [top, left, bottom, right] = options.padding;
        let pool = AvgPool2dConfig::new(options.kernel)
            .with_strides(options.stride)
            .init();
        let y = pool.forward(x.pad([(top, bottom), (left, right)], 0.0));
        let [.., height, width] = y.dims();
        let factors = Tensor::from_data(
            TensorData::new(factors, [1, 1, height, width]),
            (&y.device(), y.dtype()),
        );
        Ok(y * factors)
    }

    fn max_pool(x: Tensor<4>, options: Pool2dOptions) -> Result<Tensor<4>> {
        let [top, left, bottom, right] = options.padding;
        let config = MaxPool2dConfig::new(options.kernel).with_strides(options.stride);
        Ok(config
            .with_padding(PaddingConfig2d::Explicit(top, left, bottom, right))
            .init()
            .forward(x))
    }

    fn mean(x: Tensor<4>) -> Result<Tensor<4>> {
        Ok(x.flatten::<3>(2, 3).mean_dim(2).unsqueeze_dim(3))
    }
}
