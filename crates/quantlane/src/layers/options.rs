//! The options that every layer shares.

use crate::activation::Activation;
use crate::element::DType;
use crate::error::Result;
use crate::quantized::QParams;

/// What a layer does around its product. By default it has no activation, quantizes f32 input
/// dynamically, and gives only f32 output.
///
/// ```
/// use quantlane::{Activation, LayerOptions, QParams};
///
/// let options = LayerOptions::new().with_activation(Activation::Relu).with_output(QParams::u8(0.1, 0)?);
/// assert_eq!(options.input, None);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LayerOptions {
    /// Applied after the bias.
    pub activation: Activation,
    /// The u8 parameters that f32 input is quantized with. Without them, each row of a linear
    /// layer's input and each image of a convolution's gets its own, so that no result depends on
    /// its batch. Quantized input brings its own.
    ///
    /// With them a NaN becomes the zero point and an infinity saturates, as in
    /// [`quantize`](crate::quantize), so the result is finite.
    pub input: Option<QParams>,
    /// The u8 parameters of quantized output, which needs them.
    pub output: Option<QParams>,
}

impl LayerOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`activation`](Self::activation).
    #[must_use]
    pub fn with_activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets [`input`](Self::input).
    #[must_use]
    pub fn with_input(self, params: QParams) -> Self {
        Self {
            input: Some(params),
            ..self
        }
    }

    /// Sets [`output`](Self::output).
    #[must_use]
    pub fn with_output(self, params: QParams) -> Self {
        Self {
            output: Some(params),
            ..self
        }
    }

    pub(super) fn check(self, op: &'static str) -> Result<Self> {
        self.activation.check(op)?;
        for (name, params) in [("the input", self.input), ("the output", self.output)] {
            params.map_or(Ok(()), |params| {
                params.code_type().check(op, name, DType::U8)
            })?;
        }
        Ok(self)
    }
}
