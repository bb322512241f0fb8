//! The layer norm. A quantized one keeps f32 weights, and gives the same bits on every CPU.

use burn::config::Config;
use burn::tensor::{Device, Tensor};
use quantlane_model::{Kind, Spec};

use super::builtin::Builtin;
use super::handle::{Handle, drop_in, module};

/// [`burn_nn::LayerNormConfig`], for this module's [`LayerNorm`].
#[derive(Config, Debug)]
pub struct LayerNormConfig {
    /// The length of a row.
    pub d_model: usize,
    /// What is added to the variance.
    #[config(default = 1e-5)]
    pub epsilon: f64,
    /// Whether there is a bias.
    #[config(default = true)]
    pub bias: bool,
}

impl LayerNormConfig {
    /// A float layer.
    pub fn init(&self, device: &Device) -> LayerNorm {
        let &Self {
            d_model,
            epsilon,
            bias,
        } = self;
        LayerNorm::from_float(
            burn_nn::LayerNormConfig {
                d_model,
                epsilon,
                bias,
            }
            .init(device),
            epsilon,
        )
    }
}

/// [`burn_nn::LayerNorm`], which a quantizer moves to [`layer_norm`](crate::layer_norm).
#[derive(Clone, Debug)]
pub struct LayerNorm {
    handle: Handle,
}

module!(LayerNorm);

impl LayerNorm {
    /// Wraps Burn's layer. That keeps its `epsilon` private, so pass the one from its configuration.
    pub fn from_float(norm: burn_nn::LayerNorm, epsilon: f64) -> Self {
        let spec = Spec::new(
            Kind::Norm(epsilon),
            &norm.gamma.lazy_shape(),
            norm.beta.is_some(),
        );
        Self {
            handle: Handle::new(spec, Some(Builtin::Norm(norm))),
        }
    }

    drop_in!(Norm(burn_nn::LayerNorm), "LayerNorm", Tensor<D>, D);
}
