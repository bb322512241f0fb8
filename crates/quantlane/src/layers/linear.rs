//! The linear layer.

use std::fmt;
use std::sync::Arc;

use super::input::LayerInput;
use super::options::LayerOptions;
use super::scaling::Scaling;
use super::weights::QWeights;
use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::gemm::{self, Matrix, Stages};
use crate::input::Activations;
use crate::quantized::{QParams, Quantized};
use crate::strided::Output;
use crate::view::View;

const OP: &str = "QLinear";

/// A linear layer with i8 weights and exact integer sums. Clones share the weights.
///
/// Output `j` is `activation((sum * scales[j]) * input_scale + bias[j])`, each step rounded to f32.
/// Under dynamic quantization a row of zeros gives the bias, and a row with a value that is not
/// finite gives NaN.
///
/// ```
/// use quantlane::{Context, QLinear, QWeights, View};
///
/// let cx = Context::new()?;
/// let weight = View::new(&[1.0f32, -1.0, 0.5, 0.5], &[2, 2])?;
/// let layer = QLinear::new(&cx, &QWeights::from_float(&cx, &weight, Some(&[0.0, 10.0]), None)?)?;
/// let y = layer.forward(&cx, &View::from(&[3.0f32, 1.0]))?.into_vec();
/// assert!((y[0] - 2.0).abs() < 0.02 && (y[1] - 12.0).abs() < 0.02);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct QLinear {
    packed: Arc<Matrix>,
    pub(super) scaling: Scaling,
    /// See [`with_folded_norm`].
    pub(crate) folded_norm: bool,
}

/// Marks `layer` as standing for a framework's linear layer and batch norm. That norm works on
/// axis 1, so the layer refuses the inputs for which the two would give another answer.
pub fn with_folded_norm(layer: QLinear) -> QLinear {
    QLinear {
        folded_norm: true,
        ..layer
    }
}

impl QLinear {
    /// Packs `weights`, shaped `[out, in]`, for the instruction set of `cx`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if they have another rank or more than 32,768 inputs.
    pub fn new(cx: &Context, weights: &QWeights) -> Result<Self> {
        let &[outputs, inputs] = weights.shape() else {
            bail!(
                Shape,
                OP,
                "the weights have shape {:?}, not [out, in]",
                weights.shape()
            );
        };
        let transposed = View::strided(
            weights.codes(),
            0,
            &[inputs, outputs],
            &[1, inputs as isize],
        )?;
        let packed = Arc::new(Matrix::new(cx, OP, &transposed, None)?);
        Ok(Self {
            packed,
            scaling: Scaling::new(OP, weights)?,
            folded_norm: false,
        })
    }

    /// The same weights, with other options.
    ///
    /// # Errors
    /// - [`DType`](crate::ErrorKind::DType) if parameters are not for u8.
    /// - [`Argument`](crate::ErrorKind::Argument) if a slope is not finite.
    /// - [`Quantization`](crate::ErrorKind::Quantization) for input parameters, if the weights are
    ///   [rotated](crate::WeightMethod::Rotated).
    pub fn with_options(self, options: LayerOptions) -> Result<Self> {
        Ok(Self {
            scaling: self.scaling.with_options(options)?,
            ..self
        })
    }

    /// Runs the layer on `x`, shaped `[.., in]`, giving `[.., out]`.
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
    ///
    /// Output `j` is `activation(((sum * scales[j]) * input_scale + bias[j]) + residual[j])`.
    ///
    /// ```
    /// use quantlane::{Activation, Context, LayerOptions, QLinear, QWeights, View};
    ///
    /// let cx = Context::new()?;
    /// let layer = QLinear::new(&cx, &QWeights::new(vec![1, -1], &[2, 1], &[1.0], None)?)?
    ///     .with_options(LayerOptions::new().with_activation(Activation::Relu))?;
    /// let (x, residual) = (View::from(&[255.0f32]), View::from(&[-300.0f32, 300.0]));
    /// assert_eq!(layer.forward_residual(&cx, &x, &residual)?.into_vec(), [0.0, 45.0]);
    /// # Ok::<(), quantlane::Error>(())
    /// ```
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
        move |x, stages, out| {
            let shape = &x.layout.shape[..];
            if self.folded_norm
                && matches!(*shape, [_, len, _, ..] if len == self.packed.columns() && len > 1)
            {
                bail!(
                    Shape,
                    OP,
                    "x has shape {shape:?}, so the batch norm would work on axis 1, but it is folded into the last axis; if that is meant, reshape x to [rows, in]"
                );
            }
            gemm::product(cx, OP, x, &self.packed, stages, out)
        }
    }

    pub(crate) fn shape(&self) -> [usize; 2] {
        [self.packed.columns(), self.packed.depth()]
    }

    /// What smoothing multiplies each input by.
    pub(crate) fn input_factors(&self) -> Option<&[f32]> {
        self.scaling.rotation.as_ref()?.factors()
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.scaling.options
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
        self.scaling.weights(self.packed.unpack(OP)?, &self.shape())
    }

    /// The memory that the packed weights, scales and bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.packed.bytes() + self.scaling.bytes()
    }
}

impl fmt::Debug for QLinear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("shape", &self.shape())
            .field("options", &self.options())
            .finish()
    }
}
