//! The one way to run a layer, and the `forward` forms that every layer has over it.

use super::input::Input;
use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::error::Result;
use crate::quantized::{QParams, Quantized};

/// What a layer is to give.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum OutputKind {
    /// Floats. A residual is added before the activation.
    Floats,
    /// Those, as codes of [`LayerOptions::output`](crate::LayerOptions::output).
    Codes,
    /// The [`quantized_add`](crate::quantized_add) of its own codes and the residual's, with these
    /// parameters and this activation.
    Sum(QParams, Activation),
}

/// What a layer gives.
#[derive(Clone, Debug)]
pub enum Output {
    /// For [`OutputKind::Floats`].
    Floats(Array<f32>),
    /// For the other kinds.
    Codes(Quantized<Array<u8>>),
}

impl Output {
    pub(super) fn floats(self) -> Array<f32> {
        match self {
            Self::Floats(y) => y,
            Self::Codes(_) => unreachable!("floats were asked for"),
        }
    }

    pub(super) fn codes(self) -> Quantized<Array<u8>> {
        match self {
            Self::Codes(y) => y,
            Self::Floats(_) => unreachable!("codes were asked for"),
        }
    }
}

/// A linear layer or a convolution. Each of its `forward` forms is one call of [`run`](Self::run). Sealed.
pub trait QLayer: sealed::Sealed {
    /// What errors call the layer.
    const NAME: &str;

    /// Runs the layer on `x`, with a `residual` that is shaped like the result.
    ///
    /// # Errors
    /// As the layer's `forward` forms, and [`Argument`](crate::ErrorKind::Argument) for a
    /// [`Sum`](OutputKind::Sum) whose residual is not codes.
    fn run(
        &self,
        cx: &Context,
        x: &Input,
        residual: Option<&Input>,
        kind: OutputKind,
    ) -> Result<Output>;
}

pub(super) mod sealed {
    pub trait Sealed {}
}

/// The methods that all layers share, for one whose fields `packed` and `scaling` are its own or in `$inner`.
macro_rules! layer_methods {
    ($layer:ident $(. $inner:tt)?) => {
        const _: () = {
            use crate::activation::Activation;
            use crate::array::Array;
            use crate::layers::input::LayerInput;
            use crate::layers::run::sealed;
            use crate::quantized::{QParams, Quantized};

            impl sealed::Sealed for $layer {}

            impl $layer {
                /// The same weights, with other options.
                ///
                /// # Errors
                /// - [`DType`](crate::ErrorKind::DType) if parameters are not for u8.
                /// - [`Argument`](crate::ErrorKind::Argument) if a slope is not finite.
                /// - [`Quantization`](crate::ErrorKind::Quantization) for input parameters, if the weights
                ///   are [rotated](crate::WeightMethod::Rotated).
                pub fn with_options(mut self, options: LayerOptions) -> Result<Self> {
                    self$(.$inner)?.scaling.set_options(options)?;
                    Ok(self)
                }

                /// The options in use.
                pub fn options(&self) -> LayerOptions {
                    self$(.$inner)?.scaling.options
                }

                /// Runs the layer on `x`, giving floats.
                ///
                /// # Errors
                /// [`Shape`](crate::ErrorKind::Shape) if `x` does not fit the weights,
                /// [`DType`](crate::ErrorKind::DType) if its parameters are not for u8, and
                /// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
                pub fn forward(&self, cx: &Context, x: &impl LayerInput) -> Result<Array<f32>> {
                    self.run(cx, &x.input(), None, OutputKind::Floats).map(Output::floats)
                }

                /// [`forward`](Self::forward), then [`quantize`](crate::quantize) with
                /// [`LayerOptions::output`], in one pass and with the same bits.
                ///
                /// # Errors
                /// As `forward`, and [`Quantization`](crate::ErrorKind::Quantization) if that option is unset.
                pub fn forward_quantized(&self, cx: &Context, x: &impl LayerInput) -> Result<Quantized<Array<u8>>> {
                    self.run(cx, &x.input(), None, OutputKind::Codes).map(Output::codes)
                }

                /// [`forward`](Self::forward), with `residual` added before the activation, in the same pass.
                /// It is shaped like the result, and is f32 or codes, which are
                /// [dequantized](crate::dequantize). It is fastest in the layout of the result.
                ///
                /// # Errors
                /// As `forward`, for `residual` too.
                pub fn forward_residual(
                    &self,
                    cx: &Context,
                    x: &impl LayerInput,
                    residual: &impl LayerInput,
                ) -> Result<Array<f32>> {
                    self.run(cx, &x.input(), Some(&residual.input()), OutputKind::Floats).map(Output::floats)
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
                    self.run(cx, &x.input(), Some(&residual.input()), OutputKind::Codes).map(Output::codes)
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
                    let (residual, kind) = (Input::Codes(residual.clone()), OutputKind::Sum(output, activation));
                    self.run(cx, &x.input(), Some(&residual), kind).map(Output::codes)
                }

                /// The weights, unpacked: exactly those that the layer was made from.
                ///
                /// # Panics
                /// Where [`try_to_weights`](Self::try_to_weights) gives an error.
                pub fn to_weights(&self) -> QWeights {
                    self.try_to_weights().unwrap_or_else(|error| panic!("{error}"))
                }

                /// [`to_weights`](Self::to_weights), for a caller that may run out of memory.
                ///
                /// # Errors
                /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
                pub fn try_to_weights(&self) -> Result<QWeights> {
                    let codes = self$(.$inner)?.packed.unpack(Self::NAME)?;
                    self$(.$inner)?.scaling.weights(codes, &self.shape())
                }

                /// The memory that the packed weights, scales and bias take.
                pub fn size_in_bytes(&self) -> usize {
                    self$(.$inner)?.packed.bytes() + self$(.$inner)?.scaling.bytes()
                }
            }
        };
    };
}
pub(super) use layer_methods;
