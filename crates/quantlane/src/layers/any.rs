//! Any quantized layer on either kind of input, so that an adapter runs them all one way.

use super::conv2d::QConv2d;
use super::input::Either;
use super::linear::QLinear;
use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::error::Result;
use crate::quantized::{QParams, Quantized};
use crate::view::View;

/// A layer's operand, whose kind an adapter learns at run time.
#[derive(Debug)]
pub enum FloatsOrCodes<'a> {
    /// Values, which the layer quantizes.
    Floats(View<'a, f32>),
    /// Codes, with their parameters.
    Codes(Quantized<View<'a, u8>>),
}

impl FloatsOrCodes<'_> {
    pub(super) fn either(&self) -> Either<'_> {
        match self {
            Self::Floats(x) => Either::Float(x),
            Self::Codes(x) => Either::Codes(x),
        }
    }
}

/// A linear layer or a convolution.
pub trait AnyLayer: Clone + Send + Sync + 'static {
    /// What errors call the layer.
    const NAME: &str;

    /// The layer's `forward`, or its `forward_residual`.
    fn floats(
        &self,
        cx: &Context,
        x: &FloatsOrCodes,
        residual: Option<&FloatsOrCodes>,
    ) -> Result<Array<f32>>;

    /// The codes of the layer's `forward_quantized`, or of its `forward_residual_quantized`.
    fn codes(
        &self,
        cx: &Context,
        x: &FloatsOrCodes,
        residual: Option<&FloatsOrCodes>,
    ) -> Result<Array<u8>>;

    /// The codes of the layer's `forward_quantized_add`.
    fn joined(
        &self,
        cx: &Context,
        x: &FloatsOrCodes,
        residual: &Quantized<View<u8>>,
        sum: (QParams, Activation),
    ) -> Result<Array<u8>>;

    /// Pairs what [`codes`](Self::codes) gave, now a framework's tensor, with its parameters.
    ///
    /// # Panics
    /// If the layer has no output parameters, and so cannot have given codes.
    fn with_output_params<C>(&self, codes: C) -> Quantized<C>;
}

macro_rules! any_layer {
    ($($layer:ident),+) => {$(
        impl AnyLayer for $layer {
            const NAME: &str = stringify!($layer);

            fn floats(
                &self,
                cx: &Context,
                x: &FloatsOrCodes,
                residual: Option<&FloatsOrCodes>,
            ) -> Result<Array<f32>> {
                let residual = residual.map(FloatsOrCodes::either);
                self.scaling.floats(x.either(), residual, &self.runner(cx))
            }

            fn codes(
                &self,
                cx: &Context,
                x: &FloatsOrCodes,
                residual: Option<&FloatsOrCodes>,
            ) -> Result<Array<u8>> {
                let residual = residual.map(FloatsOrCodes::either);
                let y = self.scaling.codes(x.either(), residual, &self.runner(cx));
                y.map(Quantized::into_codes)
            }

            fn joined(
                &self,
                cx: &Context,
                x: &FloatsOrCodes,
                residual: &Quantized<View<u8>>,
                sum: (QParams, Activation),
            ) -> Result<Array<u8>> {
                let y = self.scaling.joined(x.either(), residual, sum, &self.runner(cx));
                y.map(Quantized::into_codes)
            }

            fn with_output_params<C>(&self, codes: C) -> Quantized<C> {
                let params = self.options().output;
                Quantized::new(codes, params.expect("the layer gives no codes without them"))
            }
        }
    )+};
}

any_layer!(QLinear, QConv2d);
