//! The batch norm.

use std::ops::Deref;

use candle_core::{ModuleT, Result, Tensor};
use candle_nn::VarBuilder;
pub use candle_nn::batch_norm::BatchNormConfig;
use quantlane_candle::Activation;

use crate::inference::is_ours;

/// [`candle_nn::BatchNorm`], which in inference is one pass.
#[derive(Clone, Debug)]
pub struct BatchNorm(candle_nn::BatchNorm);

macro_rules! constructors {
    ($($name:ident($($tensor:ident),+; $($number:ident),+);)+) => {$(
        #[doc = concat!("As [`candle_nn::BatchNorm::", stringify!($name), "`].")]
        pub fn $name(num_features: usize, $($tensor: Tensor,)+ $($number: f64),+) -> Result<Self> {
            candle_nn::BatchNorm::$name(num_features, $($tensor,)+ $($number),+).map(Self)
        }
    )+};
}

impl BatchNorm {
    constructors! {
        new(running_mean, running_var, weight, bias; eps);
        new_no_bias(running_mean, running_var; eps);
        new_with_momentum(running_mean, running_var, weight, bias; eps, momentum);
        new_no_bias_with_momentum(running_mean, running_var; eps, momentum);
    }
}

impl Deref for BatchNorm {
    type Target = candle_nn::BatchNorm;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl From<candle_nn::BatchNorm> for BatchNorm {
    fn from(norm: candle_nn::BatchNorm) -> Self {
        Self(norm)
    }
}

impl ModuleT for BatchNorm {
    fn forward_t(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        let (weight, bias) = self.weight_and_bias().unwrap_or((x, x));
        match !train && is_ours(&[x, weight, bias]) && self.running_mean().device().is_cpu() {
            true => quantlane_candle::batch_norm(x, self, Activation::None)?.contiguous(),
            false => self.0.forward_t(x, train),
        }
    }
}

/// As [`candle_nn::batch_norm()`].
pub fn batch_norm<C: Into<BatchNormConfig>>(
    num_features: usize,
    config: C,
    vb: VarBuilder,
) -> Result<BatchNorm> {
    candle_nn::batch_norm(num_features, config, vb).map(BatchNorm)
}
