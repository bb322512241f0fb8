//! The convolution layer for sequences.

use std::fmt;

use super::conv2d::QConv2d;
use super::input::Input;
use super::options::LayerOptions;
use super::run::{Output, OutputKind, QLayer, layer_methods};
use super::weights::QWeights;
use crate::array::Array;
use crate::context::Context;
use crate::conv::window::{Conv1dOptions, Conv2dOptions};
use crate::element::Element;
use crate::error::{Result, bail};
use crate::quantized::Quantized;
use crate::to_vec::to_vec;
use crate::view::View;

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

layer_methods!(QConv1d.0);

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

    /// `[out, in / groups, length]`.
    pub fn shape(&self) -> [usize; 3] {
        [0, 1, 3].map(|axis| self.0.shape()[axis])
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
}

impl QLayer for QConv1d {
    const NAME: &str = OP;

    fn run(
        &self,
        cx: &Context,
        x: &Input,
        residual: Option<&Input>,
        kind: OutputKind,
    ) -> Result<Output> {
        let (x, residual) = (image(x)?, residual.map(image).transpose()?);
        Ok(match self.0.run(cx, &x, residual.as_ref(), kind)? {
            Output::Floats(y) => Output::Floats(row_major(cx, y)?),
            Output::Codes(y) => Output::Codes(Quantized::new(row_major(cx, y.codes)?, y.params)),
        })
    }
}

impl fmt::Debug for QConv1d {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("shape", &self.shape())
            .field("conv_options", &self.conv_options())
            .field("options", &self.options())
            .finish()
    }
}

pub(super) fn image<'a>(x: &Input<'a>) -> Result<Input<'a>> {
    Ok(match x {
        Input::Floats(x) => Input::Floats(with_one_row(x)?),
        Input::Codes(x) => Input::Codes(Quantized::new(with_one_row(&x.codes)?, x.params)),
    })
}

/// `[n, c, length]` as `[n, c, 1, length]`.
fn with_one_row<'a, T: Element>(x: &View<'a, T>) -> Result<View<'a, T>> {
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
pub(super) fn row_major<T: Element>(cx: &Context, y: Array<T>) -> Result<Array<T>> {
    let shape = [0, 1, 3].map(|axis| y.shape()[axis]);
    match y.is_channels_last() {
        true => Array::new(to_vec(cx, OP, &y.view())?, &shape),
        false => Array::new(y.into_storage(), &shape),
    }
}
