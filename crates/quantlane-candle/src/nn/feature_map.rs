//! What blocks pass to each other.

use std::fmt;

use candle_core::{Result, Tensor, WithDType};
use quantlane::adapter::{Data, FloatType, Images, Tensors, Value, Work};
use quantlane::{Activation, Context, Element, Pool2dOptions, QParams, Quantized, View};

use super::builtin::{OP, activate, dtype_of, float_type};
use super::infer::refusing_backward;
use crate::bridge::Output;
use crate::custom_op::{apply, inspect};
use crate::error::Failure;
use crate::layers::weights::single;
use crate::ops::combine::quantized_cat;
use crate::ops::relu::relu;

/// A batch of images, `[n, c, h, w]`, between blocks: floats, or u8 codes once the model is
/// calibrated and quantized. Clones share the elements.
///
/// Make one with `FeatureMap::from(tensor)`.
#[derive(Clone)]
pub struct FeatureMap(pub(super) Value<Candle>);

impl FeatureMap {
    /// Its values, of the type that they have in the float model. They may not be contiguous.
    ///
    /// # Errors
    /// If there is no memory for them.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Ok(self.0.to_floats()?)
    }

    /// Its shape.
    pub fn dims(&self) -> &[usize] {
        self.stored().dims()
    }

    fn stored(&self) -> &Tensor {
        match &self.0.data {
            Data::Floats(x) => x,
            Data::Codes(x) => &x.codes().tensor,
        }
    }

    /// Its codes, if it holds codes.
    pub fn to_codes(&self) -> Option<Quantized<Tensor>> {
        match &self.0.data {
            Data::Floats(_) => None,
            Data::Codes(x) => Some(Quantized::new(x.codes().tensor.clone(), *x.params())),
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
        Ok(Self(self.0.max_pool(options)?))
    }

    /// The mean of each window.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape), as [`avg_pool2d`](crate::avg_pool2d) gives it.
    pub fn avg_pool2d(&self, options: Pool2dOptions) -> Result<Self> {
        Ok(Self(self.0.avg_pool(options)?))
    }

    /// The same images at `size`, as [`upsample_nearest2d`](crate::upsample_nearest2d) makes them.
    ///
    /// # Errors
    /// If it is not a batch of images.
    pub fn upsample_nearest2d(&self, size: [usize; 2]) -> Result<Self> {
        Ok(Self(self.0.upsample(size)?))
    }

    /// The mean of each channel, as `[n, c, 1, 1]`.
    ///
    /// # Errors
    /// If it is not a batch of images.
    pub fn global_avg_pool2d(&self) -> Result<Tensor> {
        Ok(self.0.global_avg_pool()?)
    }
}

impl From<Tensor> for FeatureMap {
    fn from(x: Tensor) -> Self {
        Self(Value::new(Data::Floats(x)))
    }
}

impl From<Quantized<Tensor>> for FeatureMap {
    fn from(x: Quantized<Tensor>) -> Self {
        let params = *x.params();
        let codes = Codes {
            tensor: x.into_codes(),
            source: None,
        };
        Self(Value::new(Data::Codes(Quantized::new(codes, params))))
    }
}

impl fmt::Debug for FeatureMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FeatureMap").field(self.stored()).finish()
    }
}

#[derive(Clone)]
pub(super) struct Codes {
    tensor: Tensor,
    /// A tracked tensor that they came from. No backward pass reaches codes, so it goes beside them.
    source: Option<Tensor>,
}

pub(super) struct Candle;

/// The result of `work`, and a tracked tensor that it came from.
fn run<T: Element + WithDType>(
    op: &'static str,
    operands: &[&Data<Candle>],
    work: Work<T>,
) -> Result<(Tensor, Option<Tensor>)> {
    let part = |data: &Data<Candle>| match data {
        Data::Floats(x) => single(x).map(|single| (single, None, x.track_op().then(|| x.clone()))),
        Data::Codes(x) => Ok((
            x.codes().tensor.clone(),
            Some(*x.params()),
            x.codes().source.clone(),
        )),
    };
    let (x, params, source) = part(operands[0])?;
    let Some(other) = operands.get(1) else {
        let y = apply(op, [("x", &x)], |cx, [x]| {
            work(cx, &[x.floats_or_codes(params)?]).map(Output::new)
        })?;
        return Ok((y, source));
    };
    let (other, other_params, other_source) = part(other)?;
    let y = apply(
        op,
        [("x", &x), ("the other term", &other)],
        |cx, [x, other]| {
            work(
                cx,
                &[
                    x.floats_or_codes(params)?,
                    other.floats_or_codes(other_params)?,
                ],
            )
            .map(Output::new)
        },
    )?;
    Ok((y, source.or(other_source)))
}

type Outcome<T> = std::result::Result<T, Failure>;

impl Tensors for Candle {
    type Floats = Tensor;
    type Error = Failure;

    fn read<R>(
        x: &Tensor,
        mut read: impl FnMut(&Context, &View<f32>) -> quantlane::Result<R>,
    ) -> Outcome<R> {
        Ok(inspect(OP, ("x", &single(x)?), |cx, x| {
            read(cx, &x.view()?)
        })?)
    }

    fn shape(x: &Tensor) -> Vec<usize> {
        x.dims().to_vec()
    }

    fn dtype(x: &Tensor) -> FloatType {
        float_type(x.dtype())
    }

    fn cast(x: Tensor, dtype: FloatType) -> Outcome<Tensor> {
        Ok(x.to_dtype(dtype_of(dtype))?)
    }
}

impl Images for Candle {
    type Codes = Codes;

    fn codes_shape(x: &Codes) -> Vec<usize> {
        x.tensor.dims().to_vec()
    }

    fn floats(op: &'static str, operands: &[&Data<Self>], work: Work<f32>) -> Outcome<Tensor> {
        Ok(match run(op, operands, work)? {
            (y, Some(source)) => refusing_backward(op, &y, &source)?,
            (y, None) => y,
        })
    }

    fn codes(op: &'static str, operands: &[&Data<Self>], work: Work<u8>) -> Outcome<Codes> {
        let (tensor, source) = run(op, operands, work)?;
        Ok(Codes { tensor, source })
    }

    fn add(a: Tensor, b: Tensor, activation: Activation) -> Outcome<Tensor> {
        Ok(activate(a.broadcast_add(&b)?, activation)?)
    }

    fn relu(x: Tensor) -> Outcome<Tensor> {
        Ok(relu(&x)?)
    }

    fn multiply(a: Tensor, b: Tensor) -> Outcome<Tensor> {
        Ok(a.broadcast_mul(&b)?)
    }

    fn cat(parts: Vec<Tensor>) -> Outcome<Tensor> {
        Ok(Tensor::cat(&parts, 1)?)
    }

    fn cat_codes(parts: &[&Quantized<Codes>], output: QParams) -> Outcome<Codes> {
        let plain = Vec::from_iter(
            parts
                .iter()
                .map(|part| Quantized::new(part.codes().tensor.clone(), *part.params())),
        );
        let source = parts.iter().find_map(|part| part.codes().source.clone());
        Ok(Codes {
            tensor: quantized_cat(&plain, 1, output)?.into_codes(),
            source,
        })
    }

    fn select(x: Tensor, [rows, columns]: [Vec<u32>; 2]) -> Outcome<Tensor> {
        let [rows, columns] = [rows, columns].map(|places| Tensor::new(places, x.device()));
        Ok(x.contiguous()?
            .index_select(&columns?, 3)?
            .index_select(&rows?, 2)?)
    }

    fn avg_pool(x: Tensor, options: Pool2dOptions, factors: Vec<f32>) -> Outcome<Tensor> {
        let [top, left, bottom, right] = options.padding;
        let [kernel, stride] = [options.kernel, options.stride].map(<(usize, usize)>::from);
        let y = x
            .pad_with_zeros(2, top, bottom)?
            .pad_with_zeros(3, left, right)?
            .avg_pool2d_with_stride(kernel, stride)?;
        Ok(y.broadcast_mul(
            &Tensor::from_vec(factors, &y.dims()[2..], y.device())?.to_dtype(y.dtype())?,
        )?)
    }

    fn max_pool(x: Tensor, options: Pool2dOptions) -> Outcome<Tensor> {
        // candle's has no padding. A window that reaches a copy of the edge holds the edge too.
        let [top, left, bottom, right] = options.padding;
        let padded = x
            .pad_with_same(2, top, bottom)?
            .pad_with_same(3, left, right)?;
        let [kernel, stride] = [options.kernel, options.stride].map(<(usize, usize)>::from);
        Ok(padded.max_pool2d_with_stride(kernel, stride)?)
    }

    fn mean(x: Tensor) -> Outcome<Tensor> {
        let (n, c, h, w) = x.dims4()?;
        Ok(x.reshape((n, c, h * w))?.mean(2)?.reshape((n, c, 1, 1))?)
    }
}
