//! The transposed convolution layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::{ConvTranspose1d, ConvTranspose1dConfig, ConvTranspose2d, ConvTranspose2dConfig};
use quantlane::{ConvTransposeOptions, Quantized};
use quantlane_model::transposed_weights;

use super::input::{LayerInput, operand, user_codes};
use crate::error::lift;
use crate::threads::with_context;
use crate::weights::read_parameters;

/// A [`ConvTranspose1d`] or a [`ConvTranspose2d`] with i8 weights and exact integer sums.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let config = candle_nn::ConvTranspose1dConfig { stride: 2, ..Default::default() };
/// let conv = candle_nn::ConvTranspose1d::new(Tensor::new(&[[[127f32, -127.]]], &Device::Cpu)?, None, config);
/// let y = quantlane_candle::QConvTranspose::from_float_1d(&conv)?.forward(&Tensor::new(&[[[255f32, 1.]]], &Device::Cpu)?)?;
/// assert_eq!(y.to_vec3::<f32>()?, [[[32_385.0, -32_385.0, 127.0, -127.0]]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QConvTranspose {
    pub(crate) kernel: quantlane::QConvTranspose,
}

impl QConvTranspose {
    quantlane_model::qconv_transpose_methods! {
        forward[](&impl LayerInput) -> Tensor, Quantized<Tensor>;
    }

    /// Quantizes a layer for sequences.
    ///
    /// # Errors
    /// As [`QConv2d::from_float`](crate::QConv2d::from_float).
    pub fn from_float_1d(conv: &ConvTranspose1d) -> Result<Self> {
        Self::of(conv.weight(), conv.bias(), options_1d(*conv.config()))
    }

    /// Quantizes a layer for images.
    ///
    /// # Errors
    /// As [`QConv2d::from_float`](crate::QConv2d::from_float).
    pub fn from_float_2d(conv: &ConvTranspose2d) -> Result<Self> {
        Self::of(conv.weight(), conv.bias(), options_2d(*conv.config()))
    }

    fn of(weight: &Tensor, bias: Option<&Tensor>, options: ConvTransposeOptions) -> Result<Self> {
        let weights = read_parameters("QConvTranspose", weight, bias, None, |cx, floats| {
            transposed_weights(cx, floats, options.groups)
        });
        Self::from_weights(&weights?, options)
    }
}

impl Module for QConvTranspose {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::forward(self, x)
    }
}

pub(crate) fn options_1d(c: ConvTranspose1dConfig) -> ConvTransposeOptions {
    let options = ConvTransposeOptions::new()
        .with_stride([1, c.stride])
        .with_dilation([1, c.dilation]);
    options
        .with_padding([0, c.padding])
        .with_output_padding([0, c.output_padding])
        .with_groups(c.groups)
}

pub(crate) fn options_2d(c: ConvTranspose2dConfig) -> ConvTransposeOptions {
    let options = ConvTransposeOptions::new()
        .with_stride([c.stride; 2])
        .with_dilation([c.dilation; 2]);
    options
        .with_padding([c.padding; 2])
        .with_output_padding([c.output_padding; 2])
}
