//! The convolution layer.

use std::fmt;
use std::sync::Arc;

use super::input::Input;
use super::options::LayerOptions;
use super::run::{Output, OutputKind, QLayer, layer_methods};
use super::scaling::Scaling;
use super::weights::QWeights;
use crate::context::Context;
use crate::conv::Convolution;
use crate::conv::window::Conv2dOptions;
use crate::error::Result;
use crate::view::View;

const OP: &str = "QConv2d";

/// A 2D convolution with i8 weights and exact integer sums, on `[n, in, h, w]`. Clones share the
/// weights.
///
/// It rounds as [`QLinear`](crate::QLinear) does, and dynamic quantization takes each image as a
/// row. The output is [channels-last](crate::Array::is_channels_last), which is also the fastest input.
///
/// ```
/// use quantlane::{Context, Conv2dOptions, QConv2d, QWeights, View};
///
/// let cx = Context::new()?;
/// let weights = QWeights::new(vec![1; 9], &[1, 1, 3, 3], &[0.5], None)?;
/// let layer = QConv2d::new(&cx, &weights, Conv2dOptions::new().with_padding([1; 4]))?;
/// let y = layer.forward(&cx, &View::new(&[0.0f32, 1.0, 2.0, 255.0], &[1, 1, 2, 2])?)?;
/// assert_eq!(y.into_vec(), [129.0; 4]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct QConv2d {
    pub(super) packed: Arc<Convolution>,
    pub(super) scaling: Scaling,
}

layer_methods!(QConv2d);

impl QConv2d {
    /// Packs `weights`, shaped `[out, in / groups, h, w]`, for the instruction set of `cx`.
    ///
    /// # Errors
    /// As [`PackedFilters::new`](crate::PackedFilters::new).
    pub fn new(cx: &Context, weights: &QWeights, options: Conv2dOptions) -> Result<Self> {
        Self::shaped(cx, OP, weights, weights.shape(), options)
    }

    /// [`new`](Self::new), with the weights taken to have `shape`.
    pub(super) fn shaped(
        cx: &Context,
        op: &'static str,
        weights: &QWeights,
        shape: &[usize],
        options: Conv2dOptions,
    ) -> Result<Self> {
        let packed = Convolution::new(cx, op, &View::new(weights.codes(), shape)?, &[], options)?;
        Ok(Self {
            packed: Arc::new(packed),
            scaling: Scaling::new(op, weights)?,
        })
    }

    /// `[out, in / groups, h, w]`.
    pub fn shape(&self) -> [usize; 4] {
        self.packed.shape
    }

    /// The stride, padding, dilation and groups.
    pub fn conv_options(&self) -> Conv2dOptions {
        self.packed.options
    }
}

impl QLayer for QConv2d {
    const NAME: &str = OP;

    fn run(
        &self,
        cx: &Context,
        x: &Input,
        residual: Option<&Input>,
        kind: OutputKind,
    ) -> Result<Output> {
        self.scaling.run(x, residual, kind, &|x, stages, out| {
            self.packed.run(cx, OP, x, stages, out)
        })
    }
}

impl fmt::Debug for QConv2d {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("shape", &self.packed.shape)
            .field("conv_options", &self.conv_options())
            .field("options", &self.options())
            .finish()
    }
}
