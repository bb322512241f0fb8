//! The quantized layers, and what they take.

mod conv2d;
mod linear;
mod norm;
mod weights;

pub use conv2d::QConv2d;
pub use linear::QLinear;
pub use norm::LayerNorm;

use burn::tensor::kind::Basic;
use burn::tensor::{Float, Int, Tensor};
use quantlane::{QParams, Quantized};

/// What a layer takes: an f32 [`Tensor`], or [`Quantized`] u8 codes, of rank `D`. Sealed.
pub trait LayerInput<const D: usize>: sealed::Sealed<D> {}

impl<const D: usize> LayerInput<D> for Tensor<D> {}
impl<const D: usize> LayerInput<D> for Quantized<Tensor<D, Int>> {}

mod sealed {
    use super::{Basic, Float, Int, QParams, Quantized, Tensor};

    pub trait Sealed<const D: usize> {
        type Kind: Basic;

        /// The tensor, and its parameters if it holds codes.
        fn into_parts(self) -> (Tensor<D, Self::Kind>, Option<QParams>);
    }

    impl<const D: usize> Sealed<D> for Tensor<D> {
        type Kind = Float;

        fn into_parts(self) -> (Self, Option<QParams>) {
            (self, None)
        }
    }

    impl<const D: usize> Sealed<D> for Quantized<Tensor<D, Int>> {
        type Kind = Int;

        fn into_parts(self) -> (Tensor<D, Int>, Option<QParams>) {
            let params = *self.params();
            (self.into_codes(), Some(params))
        }
    }
}

/// The tensor that `$body` makes of a [`LayerInput`], with `$view` as its floats or its codes.
macro_rules! run {
    ($op:expr, $x:expr, |$cx:ident, $view:ident| $body:expr) => {{
        let (x, params) = $x.into_parts();
        $crate::apply::apply_unary($op, &["x"], x, |$cx, x| match params {
            None => {
                let $view = x.view::<f32>()?;
                $body
            }
            Some(params) => {
                let $view = quantlane::Quantized::new(x.view::<u8>()?, params);
                $body
            }
        })
    }};
}
use run;

/// Pairs the result of a layer's `forward_quantized` with the parameters that it was made with.
fn with_output<C>(codes: C, options: quantlane::LayerOptions) -> Quantized<C> {
    let params = options
        .output
        .expect("the layer gives no codes without them");
    Quantized::new(codes, params)
}
