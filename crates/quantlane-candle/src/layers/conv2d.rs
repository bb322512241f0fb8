//! The convolution layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::{BatchNorm, Conv2d};
use quantlane::{Conv2dOptions, Quantized};

use super::input::{LayerInput, operand, user_codes};
use crate::error::{Failure, lift};
use crate::threads::with_context;
use crate::weights::fold_and_quantize;

const OP: &str = "QConv2d";

/// A [`Conv2d`] layer with i8 weights and exact integer sums, [for inference](crate#layers). Clones
/// share the weights. [`quantlane::QConv2d`] gives the arithmetic.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use candle_nn::{Conv2d, Conv2dConfig};
/// use quantlane_candle::{Activation, LayerOptions, QConv2d};
///
/// let weight = Tensor::randn(0.0f32, 0.1, (8, 3, 3, 3), &Device::Cpu)?;
/// let conv = Conv2d::new(weight, None, Conv2dConfig { padding: 1, ..Default::default() });
/// let options = LayerOptions::new().with_activation(Activation::Relu);
/// let layer = QConv2d::from_float(&conv)?.with_options(options)?;
/// let y = layer.forward(&Tensor::ones((1, 3, 5, 5), DType::F32, &Device::Cpu)?)?;
/// assert_eq!(y.dims(), [1, 8, 5, 5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct QConv2d {
    pub(crate) kernel: quantlane::QConv2d,
}

impl QConv2d {
    quantlane_model::qlayer_methods! {
        from_float(Conv2d);
        from_float_with_norm(BatchNorm);
        /// Runs the layer on `x`, shaped `[n, in, h, w]`, giving floats that are channels-last.
        forward[](&impl LayerInput, &Quantized<Tensor>) -> Tensor, Quantized<Tensor>;
    }

    quantlane_model::qconv_methods!(
        quantlane::QConv2d,
        Conv2dOptions,
        "[out, in / groups, h, w]"
    );

    fn fold(conv: &Conv2d, norm: Option<&BatchNorm>) -> Result<Self> {
        let config = conv.config();
        let options = Conv2dOptions::new()
            .with_stride([config.stride; 2])
            .with_padding([config.padding; 4])
            .with_dilation([config.dilation; 2])
            .with_groups(config.groups);
        Self::from_weights(
            &fold_and_quantize(OP, conv.weight(), conv.bias(), norm)?,
            options,
        )
    }
}

impl Module for QConv2d {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::forward(self, x)
    }
}
