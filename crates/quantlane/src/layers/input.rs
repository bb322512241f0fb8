//! The two forms of a layer's operands.

use crate::quantized::Quantized;
use crate::view::View;

/// What a layer takes: a `View<f32>` or a `Quantized<View<u8>>`. Sealed.
pub trait LayerInput: sealed::Sealed {}

impl LayerInput for View<'_, f32> {}
impl LayerInput for Quantized<View<'_, u8>> {}

pub(super) use sealed::Either;

mod sealed {
    use super::{Quantized, View};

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
