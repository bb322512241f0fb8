//! Layer norms and RMS norms. A quantized one keeps f32 weights, and gives the same bits on every CPU.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
pub use candle_nn::layer_norm::LayerNormConfig;
use quantlane::Activation;
use quantlane_model::{Layer, State};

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

    /// A norm that leaves the mean in.
    pub fn rms_norm(weight: Tensor, eps: f64) -> Self {
        Self {
            handle: Handle::new(Form::RmsNorm(eps), weight, None),
            eps,
            remove_mean: false,
        }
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

    /// An RMS norm with a bias has no kernel. No quantizer knows it, so its tensors are saved as they
    /// are.
    fn unknown(norm: candle_nn::LayerNorm) -> Self {
        let (eps, bias) = (norm.eps(), norm.bias().is_some());
        let spec = Form::Norm(eps).spec(norm.weight().dims(), bias, Activation::None);
        let handle = Layer::new(spec, State::in_float(Some(Builtin::Norm(norm)))).into();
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
    let form = match (remove_mean, affine) {
        (true, _) => Form::Norm(eps),
        (false, false) => Form::RmsNorm(eps),
        (false, true) => return float().map(LayerNorm::unknown),
    };
    let handle = Handle::fetch(&vb, form, (&[size], affine), Activation::None, || {
        float().map(Builtin::Norm)
    })?;
    Ok(LayerNorm {
        handle,
        eps,
        remove_mean,
    })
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

/// [`candle_nn::RmsNorm`], which a quantizer moves to [`rms_norm`](crate::rms_norm).
#[derive(Clone, Debug)]
pub struct RmsNorm(LayerNorm);

impl RmsNorm {
    /// A norm with `weight`.
    pub fn new(weight: Tensor, eps: f64) -> Self {
        Self(LayerNorm::rms_norm(weight, eps))
    }

    /// The same norm, as a [`LayerNorm`] that leaves the mean in.
    pub fn into_inner(self) -> LayerNorm {
        self.0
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
        self.0.forward(xs)
    }
}

impl Module for RmsNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.handle.forward_by("RmsNorm", x, None, |float, x| {
            candle_nn::RmsNorm::new(float.tensors()?.0, self.0.eps).forward(x)
        })
    }
}

/// As [`candle_nn::rms_norm`].
pub fn rms_norm(size: usize, eps: f64, vb: VarBuilder) -> Result<RmsNorm> {
    layer_norm(
        size,
        LayerNormConfig {
            eps,
            remove_mean: false,
            affine: false,
        },
        vb,
    )
    .map(RmsNorm)
}
