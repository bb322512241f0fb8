//! Activations.

use candle_core::{Module, Result, Tensor};
pub use candle_nn::activation::*;
use quantlane_candle::Activation as Kernel;

use crate::ops::{activate_or, swiglu};

/// Defines the enum, and its conversions from and to candle-nn's.
macro_rules! activations {
    ($($(#[$attribute:meta])* $variant:ident $(($value:ident))?,)+) => {
        /// [`candle_nn::Activation`], on Quantlane's kernels.
        #[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
        #[serde(rename_all = "lowercase")]
        #[allow(missing_docs)]
        pub enum Activation {
            $($(#[$attribute])* $variant $((activations!(@type $value)))?,)+
        }

        activations!(@from candle_nn::Activation => Activation: $($variant $(($value))?)+);
        activations!(@from Activation => candle_nn::Activation: $($variant $(($value))?)+);
    };
    (@type $value:ident) => { f64 };
    (@from $from:ty => $to:ty: $($variant:ident $(($value:ident))?)+) => {
        impl From<$from> for $to {
            fn from(activation: $from) -> Self {
                type Other = $from;
                match activation {
                    $(Other::$variant $(($value))? => Self::$variant $(($value))?,)+
                }
            }
        }
    };
}

activations! {
    #[default]
    Gelu,
    #[serde(alias = "gelu_new")]
    NewGelu,
    Relu,
    Relu2,
    Relu6,
    Silu,
    Sigmoid,
    HardSigmoid,
    Swiglu,
    Swish,
    Mish,
    HardSwish,
    Elu(alpha),
    LeakyRelu(slope),
    #[serde(alias = "gelu_pytorch_tanh")]
    GeluPytorchTanh,
}

impl Module for Activation {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let theirs = |x: &Tensor| candle_nn::Activation::from(*self).forward(x);
        let kernel = match *self {
            Self::Gelu => Kernel::Gelu,
            Self::NewGelu | Self::GeluPytorchTanh => Kernel::GeluTanh,
            Self::Relu => Kernel::Relu,
            Self::Relu6 => Kernel::Relu6,
            Self::Silu | Self::Swish => Kernel::Silu,
            Self::Sigmoid => Kernel::Sigmoid,
            Self::HardSigmoid => Kernel::HardSigmoid,
            Self::HardSwish => Kernel::HardSwish,
            Self::LeakyRelu(slope) if (slope as f32).is_finite() => Kernel::LeakyRelu(slope as f32),
            Self::Swiglu => return swiglu(x),
            Self::Relu2 | Self::Mish | Self::Elu(_) | Self::LeakyRelu(_) => return theirs(x),
        };
        activate_or(x, kernel, theirs)
    }
}
