//! The convolution layer for sequences.

use std::fmt;

use super::any::{AnyLayer, FloatsOrCodes};
use super::conv2d::QConv2d;
use super::input::{Either, LayerInput};
use super::options::LayerOptions;
use super::weights::QWeights;
use crate::activation::Activation;
use crate::array::Array;
use crate::buffer::zeroed;
use crate::context::Context;
use crate::conv::window::{Conv1dOptions, Conv2dOptions};
use crate::element::Element;
use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::quantized::{QParams, Quantized};
use crate::strided;
use crate::view::{View, ViewMut};

const OP: &str = "QConv1d";

/// A [`QConv2d`] with one row, on `[n, channels, length]`. Its results are row-major.
///
/// ```
/// use quantlane::{Context, Conv1dOptions, QConv1d, QWeights, View};
///
/// let cx = Context::new()?;
/// let weights = QWeights::new(vec![1, -1], &[1, 1, 2], &[1.0], None)?;
/// let layer = QConv1d::new(&cx, &weights, Conv1dOptions::new())?;
/// let y = layer.forward(&cx, &View::new(&[0.0f32, 255.0, 5.0], &[1, 1, 3])?)?;
/// assert_eq!(y.into_vec(), [-255.0, 250.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct QConv1d(pub(crate) QConv2d);

impl QConv1d {
    /// Packs weights that are shaped `[out, in / groups, length]`.
    ///
    /// # Errors
    /// As [`QConv2d::new`].
    pub fn new(cx: &Context, weights: &QWeights, options: Conv1dOptions) -> Result<Self> {
        let &[outputs, inputs, len] = weights.shape() else {
            bail!(
                Shape,
                OP,
                "the weights have shape {:?}, not [out, in / groups, length]",
                weights.shape()
            );
        };
        QConv2d::shaped(cx, OP, weights, &[outputs, inputs, 1, len], options.into()).map(Self)
    }

    /// The layer that `conv` is, if that has one row.
    pub(crate) fn of(conv: QConv2d) -> Option<Self> {
        let layer = Self(conv);
        let same = Conv2dOptions::from(layer.conv_options()) == layer.0.conv_options();
        (same && layer.0.shape()[2] == 1).then_some(layer)
    }

    /// As [`QConv2d::with_options`].
    pub fn with_options(self, options: LayerOptions) -> Result<Self> {
        self.0.with_options(options).map(Self)
    }

    /// As [`QConv2d::forward`].
    pub fn forward(&self, cx: &Context, x: &impl LayerInput) -> Result<Array<f32>> {
        self.to_floats(cx, x.either(), None)
    }

    /// As [`QConv2d::forward_quantized`].
    pub fn forward_quantized(
        &self,
        cx: &Context,
        x: &impl LayerInput,
    ) -> Result<Quantized<Array<u8>>> {
        self.to_codes(cx, x.either(), None)
    }

    /// As [`QConv2d::forward_residual`].
    pub fn forward_residual(
        &self,
        cx: &Context,
        x: &impl LayerInput,
        residual: &impl LayerInput,
    ) -> Result<Array<f32>> {
        self.to_floats(cx, x.either(), Some(residual.either()))
    }

    /// As [`QConv2d::forward_residual_quantized`].
    pub fn forward_residual_quantized(
        &self,
        cx: &Context,
        x: &impl LayerInput,
        residual: &impl LayerInput,
    ) -> Result<Quantized<Array<u8>>> {
        self.to_codes(cx, x.either(), Some(residual.either()))
    }

    fn to_floats(&self, cx: &Context, x: Either, residual: Option<Either>) -> Result<Array<f32>> {
        let (x, residual) = (image(x)?, residual.map(image).transpose()?);
        row_major(cx, self.0.floats(cx, &x, residual.as_ref())?)
    }

    fn to_codes(
        &self,
        cx: &Context,
        x: Either,
        residual: Option<Either>,
    ) -> Result<Quantized<Array<u8>>> {
        let (x, residual) = (image(x)?, residual.map(image).transpose()?);
        let codes = row_major(cx, self.0.codes(cx, &x, residual.as_ref())?)?;
        Ok(self.with_output_params(codes))
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.0.options()
    }

    /// The stride, padding, dilation and groups.
    pub fn conv_options(&self) -> Conv1dOptions {
        let Conv2dOptions {
            stride,
            padding,
            dilation,
            groups,
        } = self.0.conv_options();
        Conv1dOptions {
            stride: stride[1],
            padding: [padding[1], padding[3]],
            dilation: dilation[1],
            groups,
        }
    }

    /// The quantized weights, unpacked.
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
    pub fn try_to_weights(&self) -> Result<QWeights> {
        let mut weights = self.0.try_to_weights()?;
        weights.shape.remove(2);
        Ok(weights)
    }

    /// The memory that the packed weights, scales and bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }
}

impl AnyLayer for QConv1d {
    const NAME: &str = OP;

    fn floats(
        &self,
        cx: &Context,
        x: &FloatsOrCodes,
        residual: Option<&FloatsOrCodes>,
    ) -> Result<Array<f32>> {
        self.to_floats(cx, x.either(), residual.map(FloatsOrCodes::either))
    }

    fn codes(
        &self,
        cx: &Context,
        x: &FloatsOrCodes,
        residual: Option<&FloatsOrCodes>,
    ) -> Result<Array<u8>> {
        let y = self.to_codes(cx, x.either(), residual.map(FloatsOrCodes::either));
        y.map(Quantized::into_codes)
    }

    fn joined(
        &self,
        cx: &Context,
        x: &FloatsOrCodes,
        residual: &Quantized<View<u8>>,
        sum: (QParams, Activation),
    ) -> Result<Array<u8>> {
        let residual = Quantized::new(with_one_row(&residual.codes)?, residual.params);
        row_major(cx, self.0.joined(cx, &image(x.either())?, &residual, sum)?)
    }

    fn with_output_params<C>(&self, codes: C) -> Quantized<C> {
        self.0.with_output_params(codes)
    }
}

impl fmt::Debug for QConv1d {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [outputs, inputs, _, len] = self.0.shape();
        f.debug_struct(OP)
            .field("shape", &[outputs, inputs, len])
            .field("conv_options", &self.conv_options())
            .field("options", &self.options())
            .finish()
    }
}

fn image(x: Either<'_>) -> Result<FloatsOrCodes<'_>> {
    Ok(match x {
        Either::Float(x) => FloatsOrCodes::Floats(with_one_row(x)?),
        Either::Codes(x) => FloatsOrCodes::Codes(Quantized::new(with_one_row(&x.codes)?, x.params)),
    })
}

/// `[n, c, length]` as `[n, c, 1, length]`.
pub(crate) fn with_one_row<'a, T: Element>(x: &View<'a, T>) -> Result<View<'a, T>> {
    let (data, mut layout) = (x.parts().0, x.parts().1.clone());
    if layout.rank() != 3 {
        bail!(
            Shape,
            OP,
            "an operand has shape {:?}, not [n, c, length]",
            x.shape()
        );
    }
    layout.shape.insert(2, 1);
    layout.strides.insert(2, 0);
    View::at(data, &layout)
}

/// The inverse, for a result.
fn row_major<T: Element>(cx: &Context, y: Array<T>) -> Result<Array<T>> {
    let layout = Layout::covering(
        OP,
        y.view().parts().0.len(),
        &[0, 1, 3].map(|axis| y.shape()[axis]),
    )?;
    if !y.is_channels_last() {
        return Ok(Array::from_parts(y.into_storage(), layout));
    }
    let mut data = zeroed(OP, layout.len())?;
    strided::copy(
        cx,
        OP,
        y.view().source(),
        &mut ViewMut::new(&mut data, y.shape())?,
    )?;
    Ok(Array::from_parts(data, layout))
}
