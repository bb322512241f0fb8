//! Either quantized layer on either kind of input, so that an adapter runs them all one way.

use crate::array::Array;
use crate::context::Context;
use crate::error::Result;
use crate::layers::{QConv2d, QLinear};
use crate::quantized::Quantized;
use crate::view::View;

/// A layer's operand, whose kind an adapter learns at run time.
#[derive(Debug)]
pub enum FloatsOrCodes<'a> {
    /// Values, which the layer quantizes.
    Floats(View<'a, f32>),
    /// Codes, with their parameters.
    Codes(Quantized<View<'a, u8>>),
}

/// [`QLinear`] or [`QConv2d`].
pub trait AnyLayer: Clone + Send + Sync + 'static {
    /// What errors call the layer.
    const NAME: &str;

    /// The layer's `forward`.
    fn floats(&self, cx: &Context, x: &FloatsOrCodes) -> Result<Array<f32>>;

    /// The codes of the layer's `forward_quantized`.
    fn codes(&self, cx: &Context, x: &FloatsOrCodes) -> Result<Array<u8>>;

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

            fn floats(&self, cx: &Context, x: &FloatsOrCodes) -> Result<Array<f32>> {
                match x {
                    FloatsOrCodes::Floats(x) => self.forward(cx, x),
                    FloatsOrCodes::Codes(x) => self.forward(cx, x),
                }
            }

            fn codes(&self, cx: &Context, x: &FloatsOrCodes) -> Result<Array<u8>> {
                match x {
                    FloatsOrCodes::Floats(x) => self.forward_quantized(cx, x),
                    FloatsOrCodes::Codes(x) => self.forward_quantized(cx, x),
                }
                .map(Quantized::into_codes)
            }

            fn with_output_params<C>(&self, codes: C) -> Quantized<C> {
                let params = self.options().output;
                Quantized::new(codes, params.expect("the layer gives no codes without them"))
            }
        }
    )+};
}

any_layer!(QLinear, QConv2d);
