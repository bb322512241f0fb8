//! Quantized layers: packed weights, and what turns their exact sums into values.

mod conv2d;
mod linear;
mod weights;

pub use conv2d::QConv2d;
pub use linear::QLinear;
pub use weights::{BatchNorm, QWeights};

use std::sync::Arc;

use crate::element::DType;
use crate::error::{Result, bail};
use crate::gemm::{Activations, Affine, Finish, Input};
use crate::simd::BLOCK;
use crate::strided::Output;
use crate::{Activation, Array, QParams, Quantized, View};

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

    fn check(self, op: &'static str) -> Result<Self> {
        self.activation.check(op)?;
        for (name, params) in [("the input", self.input), ("the output", self.output)] {
            params.map_or(Ok(()), |params| {
                params.code_type().check(op, name, DType::U8)
            })?;
        }
        Ok(self)
    }
}

/// What a layer takes: a `View<f32>` or a `Quantized<View<u8>>`. Sealed.
pub trait LayerInput: sealed::Sealed {}

impl LayerInput for View<'_, f32> {}
impl LayerInput for Quantized<View<'_, u8>> {}

use sealed::Either;

mod sealed {
    use crate::{Quantized, View};

    #[derive(Clone, Copy)]
    pub enum Either<'a> {
        Float(&'a View<'a, f32>),
        Codes(&'a Quantized<View<'a, u8>>),
    }

    pub trait Sealed {
        fn either(&self) -> Either<'_>;
    }

    impl Sealed for View<'_, f32> {
        fn either(&self) -> Either<'_> {
            Either::Float(self)
        }
    }

    impl Sealed for Quantized<View<'_, u8>> {
        fn either(&self) -> Either<'_> {
            Either::Codes(self)
        }
    }
}

/// Runs a layer's kernel.
type Run<'a> = &'a dyn Fn(Activations, Finish, &mut dyn Output) -> Result<()>;

/// All of a layer but its packed weights.
#[derive(Clone)]
struct Head {
    op: &'static str,
    /// Padded as [`Affine`] needs.
    scales: Arc<[f32]>,
    bias: Arc<[f32]>,
    options: LayerOptions,
}

impl Head {
    fn new(op: &'static str, weights: &QWeights) -> Self {
        let pad = |values: &[f32]| values.iter().copied().chain([0.0; BLOCK]).collect();
        Self {
            op,
            scales: pad(&weights.scales),
            bias: pad(&weights.bias),
            options: LayerOptions::new(),
        }
    }

    fn with_options(self, options: LayerOptions) -> Result<Self> {
        Ok(Self {
            options: options.check(self.op)?,
            ..self
        })
    }

    fn weights(&self, codes: Vec<i8>, shape: &[usize]) -> QWeights {
        let (scales, bias) = (
            self.scales[..shape[0]].to_vec(),
            self.bias[..shape[0]].to_vec(),
        );
        QWeights {
            codes,
            shape: shape.to_vec(),
            scales,
            bias,
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(&*self.scales) + size_of_val(&*self.bias)
    }

    fn forward(&self, x: Either, run: Run) -> Result<Array<f32>> {
        let x = self.activations(x)?;
        Array::collect(|out| run(x, Finish::Float(self.affine()), out))
    }

    fn forward_quantized(&self, x: Either, run: Run) -> Result<Quantized<Array<u8>>> {
        let Some(params) = self.options.output else {
            bail!(
                Quantization,
                self.op,
                "quantized output needs `LayerOptions::with_output`"
            );
        };
        let x = self.activations(x)?;
        let codes = Array::collect(|out| run(x, Finish::Codes(self.affine(), params), out))?;
        Ok(Quantized::new(codes, params))
    }

    fn affine(&self) -> Affine<'_> {
        Affine {
            scales: &self.scales,
            bias: &self.bias,
            activation: self.options.activation,
        }
    }

    fn activations<'a>(&self, x: Either<'a>) -> Result<Activations<'a>> {
        match x {
            Either::Codes(x) => Activations::quantized(self.op, x),
            Either::Float(x) => {
                let (data, layout) = x.parts();
                let input = self
                    .options
                    .input
                    .map_or(Input::Dynamic(data), |params| Input::Static(data, params));
                Ok(Activations { input, layout })
            }
        }
    }
}
