//! The convolution layer for sequences.

use burn::module::{Module, Param};
use burn::tensor::{Int, Tensor};
use burn_nn::BatchNorm;
use burn_nn::conv::Conv1d;
use quantlane::{Conv1dOptions, Quantized, Result};

use super::input::{LayerInput, operand, user_codes};
use super::padding::row_window;
use super::record::Recorded;
use crate::context::with_context;
use crate::error::{Failure, lift};
use crate::weights::fold_and_quantize;

/// A [`Conv1d`] layer with i8 weights, on `[n, channels, length]`. It is a [`QConv2d`](crate::QConv2d)
/// with one row, and each method is as that one's. Its results are row-major.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let conv = burn_nn::conv::Conv1dConfig::new(3, 8, 2).init(&Device::flex());
/// let layer = quantlane_burn::QConv1d::from_float(&conv)?;
/// assert_eq!(layer.forward(Tensor::<3>::ones([1, 3, 5], &Device::flex()))?.dims(), [1, 8, 4]);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Module, Debug)]
pub struct QConv1d {
    pub(crate) kernel: Recorded<quantlane::QConv1d>,
}

impl QConv1d {
    quantlane_model::qlayer_methods! {
        /// - [`Argument`](crate::ErrorKind::Argument) for `Same` padding along an axis whose stride
        ///   and kernel are both above 1. It then varies with the input's size, so make it `Explicit`.
        from_float(Conv1d);
        from_float_with_norm(BatchNorm);
        /// Runs the layer on `x`, shaped `[n, in, length]`, giving floats that are row-major.
        forward[](impl LayerInput<3>, Quantized<Tensor<3, Int>>) -> Tensor<3>, Quantized<Tensor<3, Int>>;
    }

    quantlane_model::qconv_methods!(
        quantlane::QConv1d,
        Conv1dOptions,
        "[out, in / groups, length]"
    );

    fn fold(conv: &Conv1d, norm: Option<&BatchNorm>) -> Result<Self> {
        let [_, before, _, after] = row_window(conv)?.padding;
        let options = Conv1dOptions::new()
            .with_stride(conv.stride)
            .with_padding([before, after])
            .with_dilation(conv.dilation)
            .with_groups(conv.groups);
        let bias = conv.bias.as_ref().map(Param::val);
        Self::from_weights(
            &fold_and_quantize("QConv1d", conv.weight.val(), bias, norm)?,
            options,
        )
    }
}
