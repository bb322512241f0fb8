//! The RMS norm. A quantized one keeps f32 weights, and gives the same bits on every CPU.

use burn::config::Config;
use burn::tensor::{Device, Tensor};
use quantlane_model::{Kind, Spec};

use super::builtin::Builtin;
use super::handle::{Handle, drop_in, module};

/// [`burn_nn::RmsNormConfig`], for this module's [`RmsNorm`].
#[derive(Config, Debug)]
pub struct RmsNormConfig {
    /// The length of a row.
    pub d_model: usize,
    /// What is added to the mean square.
    #[config(default = 1e-5)]
    pub epsilon: f64,
}

impl RmsNormConfig {
    /// A float layer.
    pub fn init(&self, device: &Device) -> RmsNorm {
        burn_nn::RmsNormConfig::new(self.d_model)
            .with_epsilon(self.epsilon)
            .init(device)
            .into()
    }
}

/// [`burn_nn::RmsNorm`], which a quantizer moves to [`rms_norm`](crate::rms_norm).
#[derive(Clone, Debug)]
pub struct RmsNorm {
    handle: Handle,
}

module!(RmsNorm);

impl RmsNorm {
    drop_in!(RmsNorm(burn_nn::RmsNorm), "RmsNorm", Tensor<D>, D);
}

impl From<burn_nn::RmsNorm> for RmsNorm {
    fn from(norm: burn_nn::RmsNorm) -> Self {
        let spec = Spec::new(Kind::RmsNorm(norm.epsilon), &norm.gamma.lazy_shape(), false);
        Self {
            handle: Handle::new(spec, Some(Builtin::RmsNorm(norm))),
        }
    }
}
