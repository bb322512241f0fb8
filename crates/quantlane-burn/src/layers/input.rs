//! What a layer takes.

use burn::tensor::kind::Basic;
use burn::tensor::{Float, Int, Tensor};
use quantlane::{QParams, Quantized};

/// What a layer takes: a [`Tensor`] of f32, f16 or bf16, or [`Quantized`] u8 codes, of rank `D`. Sealed.
pub trait LayerInput<const D: usize>: sealed::SealedInput<D> {}

impl<const D: usize> LayerInput<D> for Tensor<D> {}
impl<const D: usize> LayerInput<D> for Quantized<Tensor<D, Int>> {}

mod sealed {
    use super::{Basic, Float, Int, QParams, Quantized, Tensor};

    pub trait SealedInput<const D: usize> {
        type Kind: Basic;

        /// The tensor, and its parameters if it holds codes.
        fn into_parts(self) -> (Tensor<D, Self::Kind>, Option<QParams>);
    }

    impl<const D: usize> SealedInput<D> for Tensor<D> {
        type Kind = Float;

        fn into_parts(self) -> (Self, Option<QParams>) {
            (self, None)
        }
    }

    impl<const D: usize> SealedInput<D> for Quantized<Tensor<D, Int>> {
        type Kind = Int;

        fn into_parts(self) -> (Tensor<D, Int>, Option<QParams>) {
            let params = *self.params();
            (self.into_codes(), Some(params))
        }
    }
}
