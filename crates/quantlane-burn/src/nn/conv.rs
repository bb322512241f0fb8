//! Burn's convolutions, with a [`Conv1d`] and a [`Conv2d`] that can be quantized.

use burn::config::Config;
use burn::tensor::{Device, Tensor};
pub use burn_nn::conv::*;
use burn_nn::{Initializer, PaddingConfig1d, PaddingConfig2d};
use quantlane_model::{Kind, Spec};

use super::builtin::Builtin;
use super::handle::{Handle, drop_in, module};
use crate::layers::padding::{row_window, window};

/// [`burn_nn::conv::Conv1dConfig`], for a [`Conv1d`] that can be quantized.
#[derive(Config, Debug)]
pub struct Conv1dConfig {
    /// Input channels.
    pub channels_in: usize,
    /// Output channels.
    pub channels_out: usize,
    /// The length of a filter.
    pub kernel_size: usize,
    /// The distance between windows.
    #[config(default = "1")]
    pub stride: usize,
    /// The distance between a window's taps.
    #[config(default = "1")]
    pub dilation: usize,
    /// How many groups the channels split into.
    #[config(default = "1")]
    pub groups: usize,
    /// The zeros around the input. `Same` with a stride cannot be quantized.
    #[config(default = "PaddingConfig1d::Valid")]
    pub padding: PaddingConfig1d,
    /// Whether there is a bias.
    #[config(default = true)]
    pub bias: bool,
    /// How the parameters start.
    #[config(
        default = "Initializer::KaimingUniform { gain: 1.0 / 3f64.sqrt(), fan_out_only: false }"
    )]
    pub initializer: Initializer,
}

impl Conv1dConfig {
    /// A float layer.
    pub fn init(&self, device: &Device) -> Conv1d {
        let config = burn_nn::conv::Conv1dConfig {
            channels_in: self.channels_in,
            channels_out: self.channels_out,
            kernel_size: self.kernel_size,
            stride: self.stride,
            dilation: self.dilation,
            groups: self.groups,
            padding: self.padding.clone(),
            bias: self.bias,
            initializer: self.initializer.clone(),
        };
        config.init(device).into()
    }
}

/// [`burn_nn::conv::Conv1d`], which can be quantized.
#[derive(Clone, Debug)]
pub struct Conv1d {
    handle: Handle,
}

module!(Conv1d);

impl Conv1d {
    drop_in!(Conv1d(burn_nn::conv::Conv1d), "Conv1d", Tensor<3>);
}

impl From<burn_nn::conv::Conv1d> for Conv1d {
    fn from(conv: burn_nn::conv::Conv1d) -> Self {
        let spec = Spec::new(
            Kind::Conv(row_window(&conv)),
            &conv.weight.lazy_shape(),
            conv.bias.is_some(),
        );
        Self {
            handle: Handle::new(spec, Some(Builtin::Conv1d(conv))),
        }
    }
}

/// [`burn_nn::conv::Conv2dConfig`], for a [`Conv2d`] that can be quantized.
#[derive(Config, Debug)]
pub struct Conv2dConfig {
    /// Input and output channels.
    pub channels: [usize; 2],
    /// The height and width of a filter.
    pub kernel_size: [usize; 2],
    /// The distance between windows.
    #[config(default = "[1, 1]")]
    pub stride: [usize; 2],
    /// The distance between a window's taps.
    #[config(default = "[1, 1]")]
    pub dilation: [usize; 2],
    /// How many groups the channels split into.
    #[config(default = "1")]
    pub groups: usize,
    /// The zeros around the input. `Same` with a stride cannot be quantized.
    #[config(default = "PaddingConfig2d::Valid")]
    pub padding: PaddingConfig2d,
    /// Whether there is a bias.
    #[config(default = true)]
    pub bias: bool,
    /// How the parameters start.
    #[config(
        default = "Initializer::KaimingUniform { gain: 1.0 / 3f64.sqrt(), fan_out_only: false }"
    )]
    pub initializer: Initializer,
}

impl Conv2dConfig {
    /// A float layer.
    pub fn init(&self, device: &Device) -> Conv2d {
        let config = burn_nn::conv::Conv2dConfig {
            channels: self.channels,
            kernel_size: self.kernel_size,
            stride: self.stride,
            dilation: self.dilation,
            groups: self.groups,
            padding: self.padding.clone(),
            bias: self.bias,
            initializer: self.initializer.clone(),
        };
        config.init(device).into()
    }
}

/// [`burn_nn::conv::Conv2d`], which can be quantized.
#[derive(Clone, Debug)]
pub struct Conv2d {
    pub(super) handle: Handle,
}

module!(Conv2d);

impl Conv2d {
    drop_in!(Conv2d(burn_nn::conv::Conv2d), "Conv2d", Tensor<4>);
}

impl From<burn_nn::conv::Conv2d> for Conv2d {
    fn from(conv: burn_nn::conv::Conv2d) -> Self {
        let window = window(
            conv.kernel_size,
            conv.stride,
            conv.dilation,
            conv.groups,
            &conv.padding,
        );
        let spec = Spec::new(
            Kind::Conv(window),
            &conv.weight.lazy_shape(),
            conv.bias.is_some(),
        );
        Self {
            handle: Handle::new(spec, Some(Builtin::Conv2d(conv))),
        }
    }
}
