//! What a layer takes.

use burn::tensor::{Int, Tensor};
use quantlane::Quantized;
use quantlane_model::Data;

use crate::backend::Burn;

/// What a layer takes: a [`Tensor`] of f32, f16 or bf16, or [`Quantized`] u8 codes, of rank `D`. Sealed.
pub trait LayerInput<const D: usize>: sealed::SealedInput<D> {}

impl<const D: usize> LayerInput<D> for Tensor<D> {}
impl<const D: usize> LayerInput<D> for Quantized<Tensor<D, Int>> {}

/// `x`, as the layers take it.
pub(super) fn operand<const D: usize>(x: impl LayerInput<D>) -> Data<Burn<D>> {
    x.into_operand()
}

/// A result that is codes, as users have it.
pub(super) fn user_codes<const D: usize>(y: Data<Burn<D>>) -> Quantized<Tensor<D, Int>> {
    y.into_codes()
}

mod sealed {
    use super::{Burn, Data, Int, Quantized, Tensor};

    pub trait SealedInput<const D: usize> {
        fn into_operand(self) -> Data<Burn<D>>;
    }

    impl<const D: usize> SealedInput<D> for Tensor<D> {
        fn into_operand(self) -> Data<Burn<D>> {
            Data::Floats(self)
        }
    }

    impl<const D: usize> SealedInput<D> for Quantized<Tensor<D, Int>> {
        fn into_operand(self) -> Data<Burn<D>> {
            Data::Codes(self)
        }
    }
}
