//! Convolutions. The transposed ones here are candle-nn's own, and stay in float. Those of
//! [`transposed`](super::transposed) can be quantized.

use candle_core::{Module, Result, Tensor};
pub use candle_nn::conv::*;
use candle_nn::{BatchNorm, VarBuilder};
use quantlane::{Activation, ErrorKind};

use super::builtin::{Builtin, Form};
use super::handle::{Handle, accessors};
use crate::error::refusal;

/// Defines a layer and its two constructors, which differ from the other's only in their rank.
macro_rules! convolution {
    ($layer:ident, $config:ident, $rank:literal, $builtin:expr, $($make:ident: $bias:literal),+) => {
        #[doc = concat!("[`candle_nn::", stringify!($layer), "`], which can be quantized.")]
        #[derive(Clone, Debug)]
        pub struct $layer {
            handle: Handle,
            config: $config,
        }

        impl $layer {
            /// A layer with these tensors. [`Quantizer::build`](crate::Quantizer::build) says what it
            /// is called.
            pub fn new(weight: Tensor, bias: Option<Tensor>, config: $config) -> Self {
                Self { handle: Handle::new(Form::$layer(config), weight, bias), config }
            }

            /// Its stride, padding, dilation and groups.
            pub fn config(&self) -> &$config {
                &self.config
            }

            accessors!();
        }

        impl Module for $layer {
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                self.handle.forward(stringify!($layer), x, None)
            }
        }

        $(
            #[doc = concat!("As [`candle_nn::", stringify!($make), "`].")]
            pub fn $make(
                in_channels: usize,
                out_channels: usize,
                kernel_size: usize,
                cfg: $config,
                vb: VarBuilder,
            ) -> Result<$layer> {
                let shape = filter_shape(in_channels, out_channels, kernel_size, cfg.groups)?;
                let float = || {
                    candle_nn::$make(in_channels, out_channels, kernel_size, cfg, vb.clone())
                        .map($builtin)
                };
                let (form, tensors) = (Form::$layer(cfg), (&shape[..$rank], $bias));
                let handle = Handle::fetch(&vb, form, tensors, Activation::None, float)?;
                Ok($layer { handle, config: cfg })
            }
        )+
    };
}

convolution!(Conv1d, Conv1dConfig, 3, Builtin::Conv1d, conv1d: true, conv1d_no_bias: false);
convolution!(Conv2d, Conv2dConfig, 4, |conv| Builtin::Conv2d(conv, None), conv2d: true, conv2d_no_bias: false);

impl Conv2d {
    /// As [`candle_nn::Conv2d::absorb_bn`]. The result is a layer of its own, with no name, and a
    /// file holds both. A [`ConvBlock`](crate::nn::ConvBlock) is one layer.
    ///
    /// # Errors
    /// If `bn` has no weight and bias, or does not fit.
    pub fn absorb_bn(&self, bn: &BatchNorm) -> Result<Self> {
        let (weight, bias) = self.handle.tensors().clone();
        let folded = candle_nn::Conv2d::new(weight, bias, self.config).absorb_bn(bn)?;
        Ok(Self::new(
            folded.weight().clone(),
            folded.bias().cloned(),
            self.config,
        ))
    }
}

pub(super) fn filter_shape(
    inputs: usize,
    outputs: usize,
    side: usize,
    groups: usize,
) -> Result<[usize; 4]> {
    let depth = inputs.checked_div(groups);
    let depth = depth.ok_or_else(|| refusal(ErrorKind::Shape, "conv", "there are 0 groups"))?;
    Ok([outputs, depth, side, side])
}
