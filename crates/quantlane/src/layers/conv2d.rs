//! The convolution layer.

use std::fmt;
use std::sync::Arc;

use super::input::LayerInput;
use super::options::LayerOptions;
use super::scaling::Scaling;
use super::weights::QWeights;
use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::conv::Convolution;
use crate::conv::window::Conv2dOptions;
use crate::error::Result;
use crate::gemm::Stages;
use crate::input::Activations;
use crate::quantized::{QParams, Quantized};
use crate::strided::Output;
use crate::view::View;

const OP: &str = "QConv2d";

/// A 2D convolution with i8 weights and exact integer sums. Clones share the weights.
///
/// It rounds as [`QLinear`](crate::QLinear) does, and dynamic quantization takes each image as a
/// row. The output is [channels-last](Array::is_channels_last), which is also the fastest input.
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
    packed: Arc<Convolution>,
    pub(super) scaling: Scaling,
}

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

    /// The same weights, with other options.
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) if parameters are not for u8, and
    /// [`Argument`](crate::ErrorKind::Argument) if a slope is not finite.
    pub fn with_options(self, options: LayerOptions) -> Result<Self> {
        Ok(Self {
            scaling: self.scaling.with_options(options)?,
            ..self
        })
    }

    /// Runs the layer on `x`, shaped `[n, in, h, w]`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `x` does not fit the weights,
    /// [`DType`](crate::ErrorKind::DType) if its parameters are not for u8, and
    /// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
    pub fn forward(&self, cx: &Context, x: &impl LayerInput) -> Result<Array<f32>> {
        self.scaling.floats(x.either(), None, &self.runner(cx))
    }

    /// [`forward`](Self::forward), then [`quantize`](crate::quantize) with
    /// [`LayerOptions::output`], in one pass and with the same bits.
    ///
    /// # Errors
    /// As `forward`, and [`Quantization`](crate::ErrorKind::Quantization) if that option is unset.
    pub fn forward_quantized(
        &self,
        cx: &Context,
        x: &impl LayerInput,
    ) -> Result<Quantized<Array<u8>>> {
        self.scaling.codes(x.either(), None, &self.runner(cx))
    }

    /// [`forward`](Self::forward), with `residual` added before the activation, in the same pass.
    /// It is shaped like the result, and is f32 or codes, which are [dequantized](crate::dequantize).
    /// It is fastest when channels-last.
    ///
    /// # Errors
    /// As `forward`, for `residual` too.
    pub fn forward_residual(
        &self,
        cx: &Context,
        x: &impl LayerInput,
        residual: &impl LayerInput,
    ) -> Result<Array<f32>> {
        self.scaling
            .floats(x.either(), Some(residual.either()), &self.runner(cx))
    }

    /// [`forward_residual`](Self::forward_residual), then [`quantize`](crate::quantize) with
    /// [`LayerOptions::output`], in one pass and with the same bits.
    ///
    /// # Errors
    /// As [`forward_quantized`](Self::forward_quantized), for `residual` too.
    pub fn forward_residual_quantized(
        &self,
        cx: &Context,
        x: &impl LayerInput,
        residual: &impl LayerInput,
    ) -> Result<Quantized<Array<u8>>> {
        self.scaling
            .codes(x.either(), Some(residual.either()), &self.runner(cx))
    }

    /// [`forward_quantized`](Self::forward_quantized), then [`quantized_add`](crate::quantized_add)
    /// with `residual`, in one pass and with the same bits. `residual` is shaped like the result.
    ///
    /// That rounds to codes twice, as a model that was calibrated with a separate sum expects.
    /// [`forward_residual_quantized`](Self::forward_residual_quantized) rounds once.
    ///
    /// # Errors
    /// As both calls.
    pub fn forward_quantized_add(
        &self,
        cx: &Context,
        x: &impl LayerInput,
        residual: &Quantized<View<u8>>,
        output: QParams,
        activation: Activation,
    ) -> Result<Quantized<Array<u8>>> {
        self.scaling
            .joined(x.either(), residual, (output, activation), &self.runner(cx))
    }

    pub(super) fn runner(
        &self,
        cx: &Context,
    ) -> impl Fn(Activations, Stages, &mut dyn Output) -> Result<()> {
        move |x, stages, out| self.packed.run(cx, OP, x, stages, out)
    }

    pub(crate) fn shape(&self) -> [usize; 4] {
        self.packed.shape
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.scaling.options
    }

    /// The stride, padding, dilation and groups.
    pub fn conv_options(&self) -> Conv2dOptions {
        self.packed.options
    }

    /// The weights, unpacked: exactly those that the layer was made from.
    ///
    /// # Panics
    /// Where [`try_to_weights`](Self::try_to_weights) gives an error.
    pub fn to_weights(&self) -> QWeights {
        self.try_to_weights()
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// [`to_weights`](Self::to_weights), for a caller that may run out of memory.
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
    pub fn try_to_weights(&self) -> Result<QWeights> {
        self.scaling
            .weights(self.packed.unpack(OP)?, &self.packed.shape)
    }

    /// The memory that the packed weights, scales and bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.packed.bytes() + self.scaling.bytes()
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
