//! What blocks pass to each other.

use std::fmt;

use candle_core::{Result, Tensor, WithDType};
use quantlane::adapter::{Data, Images, Value, Work};
use quantlane::{Activation, Context, Element, Pool2dOptions, Quantized, View};

use super::builtin::{OP, activate};
use super::infer::refusing_backward;
use crate::bridge::Output;
use crate::custom_op::{apply, inspect};
use crate::error::Failure;
use crate::layers::weights::single;

/// A batch of images, `[n, c, h, w]`, between blocks: floats, or u8 codes once the model is
/// calibrated and quantized. Clones share the elements.
///
/// Make one with `FeatureMap::from(tensor)`.
#[derive(Clone)]
pub struct FeatureMap(pub(super) Value<Candle>);

impl FeatureMap {
    /// Its values. After a quantized block they are f32, and may not be contiguous.
    ///
    /// # Errors
    /// If there is no memory for them.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Ok(self.0.to_floats()?)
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
        let tensor = match &self.0.data {
            Data::Floats(x) => x,
            Data::Codes(x) => &x.codes().tensor,
        };
        f.debug_tuple("FeatureMap").field(tensor).finish()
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

impl Images for Candle {
    type Floats = Tensor;
    type Codes = Codes;
    type Error = Failure;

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

    fn add(a: Tensor, b: Tensor, activation: Activation) -> Outcome<Tensor> {
        // A quantized block gives f32, whatever the other term is.
        let (a, b) = if a.dtype() == b.dtype() {
            (a, b)
        } else {
            (single(&a)?, single(&b)?)
        };
        Ok(activate(a.broadcast_add(&b)?, activation)?)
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
