//! The two forms of a layer's operands.

use crate::quantized::Quantized;
use crate::view::View;

/// A layer's operand, for a caller that learns its kind at run time.
#[derive(Clone, Debug)]
pub enum Input<'a> {
    /// Values, which the layer quantizes.
    Floats(View<'a, f32>),
    /// Codes, with their parameters.
    Codes(Quantized<View<'a, u8>>),
}

impl Input<'_> {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Floats(x) => x.shape(),
            Self::Codes(x) => x.codes().shape(),
        }
    }
}

/// What a layer takes: a `View<f32>` or a `Quantized<View<u8>>`. Sealed.
pub trait LayerInput: sealed::Sealed {}

impl LayerInput for View<'_, f32> {}
impl LayerInput for Quantized<View<'_, u8>> {}

mod sealed {
    use super::{Input, Quantized, View};

    pub trait Sealed {
        fn input(&self) -> Input<'_>;
    }

    impl Sealed for View<'_, f32> {
        fn input(&self) -> Input<'_> {
            Input::Floats(self.clone())
        }
    }

    impl Sealed for Quantized<View<'_, u8>> {
        fn input(&self) -> Input<'_> {
            Input::Codes(self.clone())
        }
    }
}
