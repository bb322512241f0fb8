//! The linear layer.

use std::fmt;
use std::sync::Arc;

use super::{Head, LayerInput, LayerOptions, QWeights};
use crate::error::{Result, bail};
use crate::gemm::tile::Tile;
use crate::gemm::{self, Matrix};
use crate::{Array, Context, Quantized, View};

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
    head: Head,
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
        let packed = Arc::new(Matrix::new(cx, OP, Tile::of(cx), &transposed, None)?);
        Ok(Self {
            packed,
            head: Head::new(OP, weights),
        })
    }

    /// The same weights, with other options.
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) if parameters are not for u8, and
    /// [`Argument`](crate::ErrorKind::Argument) if a slope is not finite.
    pub fn with_options(self, options: LayerOptions) -> Result<Self> {
        Ok(Self {
            head: self.head.with_options(options)?,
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
        self.head.forward(x.either(), &|x, finish, out| {
            gemm::product(cx, OP, x, &self.packed, finish, out)
        })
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
        self.head.forward_quantized(x.either(), &|x, finish, out| {
            gemm::product(cx, OP, x, &self.packed, finish, out)
        })
    }

    /// The options in use.
    pub fn options(&self) -> LayerOptions {
        self.head.options
    }

    /// The weights, unpacked: exactly those that the layer was made from.
    pub fn to_weights(&self) -> QWeights {
        self.head.weights(
            self.packed.unpack(),
            &[self.packed.columns(), self.packed.depth()],
        )
    }

    /// The memory that the packed weights, scales and bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.packed.bytes() + self.head.bytes()
    }
}

impl fmt::Debug for QLinear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("shape", &[self.packed.columns(), self.packed.depth()])
            .field("options", &self.options())
            .finish()
    }
}
