//! The convolution layer.

use burn::module::{Module, Param};
use burn::tensor::{Int, Tensor};
use burn_nn::BatchNorm;
use burn_nn::conv::Conv2d;
use quantlane::{Conv2dOptions, Quantized, Result};

use super::input::{LayerInput, operand, user_codes};
use super::padding::window;
use super::record::Recorded;
use crate::context::with_context;
use crate::error::{Failure, lift};
use crate::weights::fold_and_quantize;

const OP: &str = "QConv2d";

/// A [`Conv2d`] layer with i8 weights and exact integer sums, [for inference](crate#layers). Clones
/// share the weights. [`quantlane::QConv2d`] gives the arithmetic.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_nn::PaddingConfig2d;
/// use burn_nn::conv::Conv2dConfig;
/// use quantlane_burn::{Activation, LayerOptions, QConv2d};
///
/// let device = Device::flex();
/// let conv = Conv2dConfig::new([3, 8], [3, 3]).with_padding(PaddingConfig2d::Same).init(&device);
/// let options = LayerOptions::new().with_activation(Activation::Relu);
/// let layer = QConv2d::from_float(&conv)?.with_options(options)?;
/// let y = layer.forward(Tensor::<4>::ones([1, 3, 5, 5], &device))?;
/// assert_eq!(y.dims(), [1, 8, 5, 5]);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// It can be a field of a `#[derive(Module)]` struct. It has no trainable parameters, and
/// [Burn's records](crate#records) keep it.
#[derive(Module, Debug)]
pub struct QConv2d {
    pub(crate) kernel: Recorded<quantlane::QConv2d>,
}

impl QConv2d {
    quantlane_model::qlayer_methods! {
        /// - [`Argument`](crate::ErrorKind::Argument) for `Same` padding along an axis whose stride
        ///   and kernel are both above 1. It then varies with the input's size, so make it `Explicit`.
        from_float(Conv2d);
        from_float_with_norm(BatchNorm);
        /// Runs the layer on `x`, shaped `[n, in, h, w]`, giving floats that are channels-last.
        forward[](impl LayerInput<4>, Quantized<Tensor<4, Int>>) -> Tensor<4>, Quantized<Tensor<4, Int>>;
    }

    quantlane_model::qconv_methods!(
        quantlane::QConv2d,
        Conv2dOptions,
        "[out, in / groups, h, w]"
    );

    fn fold(conv: &Conv2d, norm: Option<&BatchNorm>) -> Result<Self> {
        let options = window(
            conv.kernel_size,
            conv.stride,
            conv.dilation,
            conv.groups,
            &conv.padding,
        )?;
        let bias = conv.bias.as_ref().map(Param::val);
        Self::from_weights(
            &fold_and_quantize(OP, conv.weight.val(), bias, norm)?,
            options,
        )
    }
}
