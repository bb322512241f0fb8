//! The norms that stand between quantized layers.

use burn::module::Module;
use burn::tensor::Tensor;
use quantlane::{Result, View};
use quantlane_model::{Holder, run_norm};

use super::record::Recorded;
use crate::backend::Burn;
use crate::context::context;
use crate::weights::vector;

const OP: &str = "LayerNorm";

/// [`layer_norm`](crate::layer_norm) with its parameters, [for inference](crate#layers). Clones
/// share them.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use burn_nn::LayerNormConfig;
/// use quantlane_burn::{LayerNorm, ModelFile};
///
/// let float = LayerNormConfig::new(2).with_epsilon(3.0).init(&Device::flex());
/// let mut file = ModelFile::new();
/// file.insert_layer_norm("norm", &LayerNorm::from_float(&float, 3.0)?)?;
/// let y = file.layer_norm("norm")?.forward(Tensor::<1>::from_data([1., 3.], &Device::flex()))?;
/// assert_eq!(y.into_data(), [-0.5f32, 0.5].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Module, Debug)]
pub struct LayerNorm {
    pub(crate) kernel: Recorded<quantlane::LayerNorm>,
}

impl LayerNorm {
    /// Takes a float layer's parameters, as f32. Burn keeps its `epsilon` private, so pass the one
    /// from its configuration.
    ///
    /// # Errors
    /// As [`layer_norm`](crate::layer_norm).
    pub fn from_float(norm: &burn_nn::LayerNorm, epsilon: f64) -> Result<Self> {
        let weight = vector(OP, &["gamma"], norm.gamma.val())?;
        let beta = norm.beta.as_ref();
        let bias = beta
            .map(|beta| vector(OP, &["beta"], beta.val()))
            .transpose()?;
        let (weight, bias) = (View::from(&weight[..]), bias.as_deref().map(View::from));
        let kernel = quantlane::LayerNorm::new(&context()?, &weight, bias.as_ref(), epsilon)?;
        Ok(Self {
            kernel: kernel.into(),
        })
    }

    /// Normalizes the last axis of `x`.
    ///
    /// # Errors
    /// As [`layer_norm`](crate::layer_norm).
    pub fn forward<const D: usize>(&self, x: Tensor<D>) -> Result<Tensor<D>> {
        run_norm::<Burn<D>>("layer_norm", x, |cx, x| self.kernel.get()?.forward(cx, x))
    }

    /// The memory that the parameters take.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.layer.size_in_bytes()
    }
}

/// [`rms_norm`](crate::rms_norm) with its parameters, [for inference](crate#layers). Clones share
/// them.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let float = burn_nn::RmsNormConfig::new(2).with_epsilon(12.0).init(&Device::flex());
/// let norm = quantlane_burn::RmsNorm::from_float(&float)?;
/// let y = norm.forward(Tensor::<1>::from_data([-2., 2.], &Device::flex()))?;
/// assert_eq!(y.into_data(), [-0.5f32, 0.5].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Module, Debug)]
pub struct RmsNorm {
    pub(crate) kernel: Recorded<quantlane::RmsNorm>,
}

impl RmsNorm {
    /// Takes a float layer's parameters, as f32.
    ///
    /// # Errors
    /// As [`rms_norm`](crate::rms_norm).
    pub fn from_float(norm: &burn_nn::RmsNorm) -> Result<Self> {
        let weight = vector("RmsNorm", &["gamma"], norm.gamma.val())?;
        Ok(Self {
            kernel: quantlane::RmsNorm::new(&context()?, &View::from(&weight[..]), norm.epsilon)?
                .into(),
        })
    }

    /// Normalizes the last axis of `x`.
    ///
    /// # Errors
    /// As [`rms_norm`](crate::rms_norm).
    pub fn forward<const D: usize>(&self, x: Tensor<D>) -> Result<Tensor<D>> {
        run_norm::<Burn<D>>("rms_norm", x, |cx, x| self.kernel.get()?.forward(cx, x))
    }

    /// The memory that the weight takes.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.layer.size_in_bytes()
    }
}
