//! Layer norms. A quantized one keeps f32 weights, and gives the same bits on every CPU.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
pub use candle_nn::layer_norm::LayerNormConfig;
use quantlane::Activation;
use quantlane::adapter::{Layer, State};

use super::builtin::{Builtin, Form};
use super::handle::{Handle, accessors};

/// [`candle_nn::LayerNorm`], which a quantizer moves to [`layer_norm`](crate::layer_norm).
#[derive(Clone, Debug)]
pub struct LayerNorm {
    handle: Handle,
    eps: f64,
    remove_mean: bool,
}

impl LayerNorm {
    /// A norm with these tensors.
    pub fn new(weight: Tensor, bias: Tensor, eps: f64) -> Self {
        Self::centred(Handle::new(Form::Norm(eps), weight, Some(bias)), eps)
    }

    /// A norm with no bias.
    pub fn new_no_bias(weight: Tensor, eps: f64) -> Self {
        Self::centred(Handle::new(Form::Norm(eps), weight, None), eps)
    }

    /// A norm that leaves the mean in. It stays on candle-nn's layer.
    pub fn rms_norm(weight: Tensor, eps: f64) -> Self {
        Self::uncentred(candle_nn::LayerNorm::rms_norm(weight, eps))
    }

    accessors!();

    /// What is added to the variance.
    pub fn eps(&self) -> f64 {
        self.eps
    }

    /// Whether it subtracts the mean.
    pub fn remove_mean(&self) -> bool {
        self.remove_mean
    }

    fn centred(handle: Handle, eps: f64) -> Self {
        Self {
            handle,
            eps,
            remove_mean: true,
        }
    }

    /// No quantizer knows this one, so its tensors are saved as they are.
    fn uncentred(norm: candle_nn::LayerNorm) -> Self {
        let (eps, bias) = (norm.eps(), norm.bias().is_some());
        let spec = Form::Norm(eps).spec(norm.weight().dims(), bias, Activation::None);
        let handle = Layer::new(spec, State::new(Some(Builtin::Norm(norm)), None)).into();
        Self {
            handle,
            eps,
            remove_mean: false,
        }
    }
}

impl Module for LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.handle.forward("LayerNorm", x, None)
    }
}

/// As [`candle_nn::layer_norm()`].
pub fn layer_norm<C: Into<LayerNormConfig>>(
    size: usize,
    config: C,
    vb: VarBuilder,
) -> Result<LayerNorm> {
    let config @ LayerNormConfig {
        eps,
        remove_mean,
        affine,
    } = config.into();
    let float = || candle_nn::layer_norm(size, config, vb.clone());
    if !remove_mean {
        return float().map(LayerNorm::uncentred);
    }
    let float = || float().map(Builtin::Norm);
    let handle = Handle::fetch(
        &vb,
        Form::Norm(eps),
        (&[size], affine),
        Activation::None,
        float,
    )?;
    Ok(LayerNorm::centred(handle, eps))
}

/// As [`candle_nn::layer_norm_no_bias`].
pub fn layer_norm_no_bias(size: usize, eps: f64, vb: VarBuilder) -> Result<LayerNorm> {
    layer_norm(
        size,
        LayerNormConfig {
            affine: false,
            ..eps.into()
        },
        vb,
    )
}

/// [`candle_nn::RmsNorm`]. It stays on candle-nn's layer.
#[derive(Clone, Debug)]
pub struct RmsNorm(candle_nn::RmsNorm);

impl RmsNorm {
    /// A norm with `weight`.
    pub fn new(weight: Tensor, eps: f64) -> Self {
        Self(candle_nn::RmsNorm::new(weight, eps))
    }

    /// The same norm, as a [`LayerNorm`] that leaves the mean in.
    pub fn into_inner(self) -> LayerNorm {
        LayerNorm::uncentred(self.0.into_inner())
    }

    /// The scale of each feature.
    pub fn weight(&self) -> &Tensor {
        self.0.weight()
    }

    /// What is added to the mean square.
    pub fn eps(&self) -> f64 {
        self.0.eps()
    }

    /// As [`candle_nn::RmsNorm::forward_diff`], the form that has a gradient.
    pub fn forward_diff(&self, xs: &Tensor) -> Result<Tensor> {
        self.0.forward_diff(xs)
    }
}

impl Module for RmsNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

/// As [`candle_nn::rms_norm`].
pub fn rms_norm(size: usize, eps: f64, vb: VarBuilder) -> Result<RmsNorm> {
    candle_nn::rms_norm(size, eps, vb).map(RmsNorm)
}
