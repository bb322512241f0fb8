//! The convolution layer for sequences.

use candle_core::{Module, Result, Tensor};
use candle_nn::{BatchNorm, Conv1d};
use quantlane::{Conv1dOptions, Quantized};

use super::input::{LayerInput, operand, user_codes};
use crate::error::{Failure, lift};
use crate::threads::with_context;
use crate::weights::fold_and_quantize;

/// A [`Conv1d`] layer with i8 weights, on `[n, channels, length]`. It is a [`QConv2d`](crate::QConv2d)
/// with one row, and each method is as that one's. Its results are row-major.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let weight = Tensor::new(&[[[127f32, -127.]]], &Device::Cpu)?;
/// let layer = quantlane_candle::QConv1d::from_float(&candle_nn::Conv1d::new(weight, None, Default::default()))?;
/// let y = layer.forward(&Tensor::new(&[[[0f32, 255., 254.]]], &Device::Cpu)?)?;
/// assert_eq!(y.to_vec3::<f32>()?, [[[-32_385.0, 127.0]]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QConv1d {
    pub(crate) kernel: quantlane::QConv1d,
}

impl QConv1d {
    quantlane_model::qlayer_methods! {
        from_float(Conv1d);
        from_float_with_norm(BatchNorm);
        /// Runs the layer on `x`, shaped `[n, in, length]`, giving floats that are row-major.
        forward[](&impl LayerInput, &Quantized<Tensor>) -> Tensor, Quantized<Tensor>;
    }

    quantlane_model::qconv_methods!(
        quantlane::QConv1d,
        Conv1dOptions,
        "[out, in / groups, length]"
    );

    fn fold(conv: &Conv1d, norm: Option<&BatchNorm>) -> Result<Self> {
        let config = conv.config();
        let options = Conv1dOptions::new()
            .with_stride(config.stride)
            .with_padding([config.padding; 2])
            .with_dilation(config.dilation)
            .with_groups(config.groups);
        Self::from_weights(
            &fold_and_quantize("QConv1d", conv.weight(), conv.bias(), norm)?,
            options,
        )
    }
}

impl Module for QConv1d {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::forward(self, x)
    }
}
