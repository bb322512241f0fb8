//! What a layer takes.

use candle_core::{Tensor, Var};
use quantlane::{QParams, Quantized};
use quantlane_model::Data;

use crate::backend::Candle;

/// What a layer takes: a [`Tensor`] or [`Var`] of f32, f16 or bf16, or [`Quantized`] u8 codes. Sealed.
pub trait LayerInput: sealed::SealedInput {}

impl LayerInput for Tensor {}
impl LayerInput for Var {}
impl LayerInput for Quantized<Tensor> {}

/// `x`, as the layers take it.
pub(crate) fn operand(x: &impl LayerInput) -> Data<Candle> {
    match x.parts() {
        (floats, None) => Data::Floats(floats.clone()),
        (codes, Some(params)) => Data::Codes(Quantized::new(codes.clone().into(), params)),
    }
}

/// A result that is codes, as users have it.
pub(super) fn user_codes(y: Data<Candle>) -> Quantized<Tensor> {
    y.into_codes().map(|codes| codes.tensor)
}

mod sealed {
    use super::{QParams, Quantized, Tensor, Var};

    pub trait SealedInput {
        /// The tensor, and its parameters if it holds codes.
        fn parts(&self) -> (&Tensor, Option<QParams>);
    }

    impl SealedInput for Tensor {
        fn parts(&self) -> (&Tensor, Option<QParams>) {
            (self, None)
        }
    }

    impl SealedInput for Var {
        fn parts(&self) -> (&Tensor, Option<QParams>) {
            (self, None)
        }
    }

    impl SealedInput for Quantized<Tensor> {
        fn parts(&self) -> (&Tensor, Option<QParams>) {
            (self.codes(), Some(*self.params()))
        }
    }
}
