//! The transposed convolution layer.

use burn::module::{Module, Param};
use burn::tensor::{Int, Tensor};
use burn_nn::conv::{ConvTranspose1d, ConvTranspose2d};
use quantlane::{ConvTransposeOptions, Quantized, Result};
use quantlane_model::transposed_weights;

use super::input::{LayerInput, operand, user_codes};
use super::record::Recorded;
use crate::context::with_context;
use crate::error::lift;
use crate::weights::read_parameters;

/// A [`ConvTranspose1d`] or a [`ConvTranspose2d`] with i8 weights and exact integer sums.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let conv = burn_nn::conv::ConvTranspose2dConfig::new([3, 8], [2, 2]).with_stride([2, 2]).init(&Device::flex());
/// let layer = quantlane_burn::QConvTranspose::from_float_2d(&conv)?;
/// assert_eq!(layer.forward(Tensor::<4>::ones([1, 3, 5, 5], &Device::flex()))?.dims(), [1, 8, 10, 10]);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Module, Debug)]
pub struct QConvTranspose {
    pub(crate) kernel: Recorded<quantlane::QConvTranspose>,
}

impl QConvTranspose {
    quantlane_model::qconv_transpose_methods! {
        forward[<const D: usize>](impl LayerInput<D>) -> Tensor<D>, Quantized<Tensor<D, Int>>;
    }

    /// Quantizes a layer for sequences.
    ///
    /// # Errors
    /// As [`QConv2d::from_float`](crate::QConv2d::from_float).
    pub fn from_float_1d(conv: &ConvTranspose1d) -> Result<Self> {
        let options = ConvTransposeOptions::new()
            .with_stride([1, conv.stride])
            .with_dilation([1, conv.dilation]);
        let options = options
            .with_padding([0, conv.padding])
            .with_output_padding([0, conv.padding_out]);
        Self::of(&conv.weight, &conv.bias, options.with_groups(conv.groups))
    }

    /// Quantizes a layer for images.
    ///
    /// # Errors
    /// As [`QConv2d::from_float`](crate::QConv2d::from_float).
    pub fn from_float_2d(conv: &ConvTranspose2d) -> Result<Self> {
        let options = ConvTransposeOptions::new()
            .with_stride(conv.stride)
            .with_dilation(conv.dilation);
        let options = options
            .with_padding(conv.padding)
            .with_output_padding(conv.padding_out);
        Self::of(&conv.weight, &conv.bias, options.with_groups(conv.groups))
    }

    fn of<const D: usize>(
        weight: &Param<Tensor<D>>,
        bias: &Option<Param<Tensor<1>>>,
        options: ConvTransposeOptions,
    ) -> Result<Self> {
        let weights = read_parameters(
            "QConvTranspose",
            weight.val(),
            bias.as_ref().map(Param::val),
            None,
            |cx, floats| transposed_weights(cx, floats, options.groups),
        );
        Self::from_weights(&weights?, options)
    }
}
