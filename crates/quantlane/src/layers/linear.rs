//! The linear layer.

use std::fmt;
use std::sync::Arc;

use super::input::Input;
use super::options::LayerOptions;
use super::run::{Output, OutputKind, QLayer, layer_methods};
use super::scaling::Scaling;
use super::weights::QWeights;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::gemm::{self, Matrix};
use crate::view::View;

const OP: &str = "QLinear";

/// A linear layer with i8 weights and exact integer sums, from `[.., in]` to `[.., out]`. Clones share
/// the weights.
///
/// Output `j` is `activation(((sum * scales[j]) * input_scale + bias[j]) + residual[j])`, each step
/// rounded to f32.
/// Under dynamic quantization a row of zeros gives the bias, and a row with a value that is not
/// finite gives NaN.
///
/// ```
/// use quantlane::{Activation, Context, LayerOptions, QLinear, QWeights, View};
///
/// let cx = Context::new()?;
/// let weight = View::new(&[1.0f32, -1.0, 0.5, 0.5], &[2, 2])?;
/// let layer = QLinear::new(&cx, &QWeights::from_float(&cx, &weight, Some(&[0.0, 10.0]), None)?)?;
/// let y = layer.forward(&cx, &View::from(&[3.0f32, 1.0]))?.into_vec();
/// assert!((y[0] - 2.0).abs() < 0.02 && (y[1] - 12.0).abs() < 0.02);
///
/// let layer = QLinear::new(&cx, &QWeights::new(vec![1, -1], &[2, 1], &[1.0], None)?)?
///     .with_options(LayerOptions::new().with_activation(Activation::Relu))?;
/// let (x, residual) = (View::from(&[255.0f32]), View::from(&[-300.0f32, 300.0]));
/// assert_eq!(layer.forward_residual(&cx, &x, &residual)?.into_vec(), [0.0, 45.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct QLinear {
    pub(super) packed: Arc<Matrix>,
    pub(super) scaling: Scaling,
    folded_norm: bool,
}

layer_methods!(QLinear);

impl QLinear {
    /// The most inputs that a layer can have. A deeper sum may not fit i32.
    pub const MAX_INPUTS: usize = gemm::MAX_DEPTH;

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

    /// Says whether the layer stands for a framework's linear layer and batch norm. That norm works on
    /// axis 1, so such a layer refuses the inputs for which the two would give another answer.
    #[must_use]
    pub fn with_folded_norm(self, folded_norm: bool) -> Self {
        Self {
            folded_norm,
            ..self
        }
    }

    /// What [`with_folded_norm`](Self::with_folded_norm) has said.
    #[doc(hidden)]
    pub fn has_folded_norm(&self) -> bool {
        self.folded_norm
    }

    /// `[out, in]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.packed.columns(), self.packed.depth()]
    }

    /// Whether its weights are [smoothed](crate::WeightMethod::Smoothed).
    pub fn is_smoothed(&self) -> bool {
        (self.scaling.rotation.as_ref()).is_some_and(|rotation| rotation.factors().is_some())
    }
}

impl QLayer for QLinear {
    const NAME: &str = OP;

    fn run(
        &self,
        cx: &Context,
        x: &Input,
        residual: Option<&Input>,
        kind: OutputKind,
    ) -> Result<Output> {
        self.scaling.run(x, residual, kind, &|x, stages, out| {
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
        })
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
