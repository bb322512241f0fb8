//! The norms that stand between quantized layers.

use candle_core::{DType, Module, Result, Tensor};
use quantlane::{ErrorKind, View};
use quantlane_model::run_norm;

use crate::backend::Candle;
use crate::custom_op::{Named, inspect};
use crate::error::lift;
use crate::error::refusal;
use crate::threads::with_context;

const OP: &str = "LayerNorm";

/// [`layer_norm`](crate::layer_norm) with its parameters, [for inference](crate#layers). Clones
/// share them.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{LayerNorm, ModelFile};
///
/// let vector = |values: [f32; 2]| Tensor::new(&values, &Device::Cpu);
/// let float = candle_nn::LayerNorm::new(vector([1., 2.])?, vector([0., 10.])?, 3.0);
/// let mut file = ModelFile::new();
/// file.insert_layer_norm("norm", &LayerNorm::from_float(&float)?)?;
/// let y = file.layer_norm("norm")?.forward(&vector([1., 3.])?)?;
/// assert_eq!(y.to_vec1::<f32>()?, [-0.5, 11.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LayerNorm {
    pub(crate) kernel: quantlane::LayerNorm,
}

impl LayerNorm {
    /// Takes a float layer's parameters, as f32.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) for an RMS norm, and as
    /// [`layer_norm`](crate::layer_norm).
    pub fn from_float(norm: &candle_nn::LayerNorm) -> Result<Self> {
        if !norm.remove_mean() {
            return Err(refusal(ErrorKind::Argument, OP, "norm is an RMS norm"));
        }
        let (weight, shape) = read(OP, ("weight", norm.weight()))?;
        let bias = norm
            .bias()
            .map(|bias| read(OP, ("bias", bias)))
            .transpose()?;
        let kernel = with_context(|cx| {
            let weight = View::new(&weight, &shape)?;
            let bias = bias.as_ref().map(|(bias, shape)| View::new(bias, shape));
            quantlane::LayerNorm::new(cx, &weight, bias.transpose()?.as_ref(), norm.eps())
        })?;
        Ok(Self { kernel })
    }

    /// Normalizes the last axis of `x`.
    ///
    /// # Errors
    /// As [`layer_norm`](crate::layer_norm).
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        lift(run_norm::<Candle>("layer_norm", x.clone(), |cx, x| {
            self.kernel.forward(cx, x)
        }))
    }

    /// The memory that the parameters take.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.size_in_bytes()
    }
}

impl Module for LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::forward(self, x)
    }
}

/// [`rms_norm`](crate::rms_norm) with its parameters, [for inference](crate#layers). Clones share
/// them.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let vector = |values: [f32; 2]| Tensor::new(&values, &Device::Cpu);
/// let norm = quantlane_candle::RmsNorm::from_float(&candle_nn::RmsNorm::new(vector([1., 3.])?, 12.0))?;
/// assert_eq!(norm.forward(&vector([-2., 2.])?)?.to_vec1::<f32>()?, [-0.5, 1.5]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RmsNorm {
    pub(crate) kernel: quantlane::RmsNorm,
}

impl RmsNorm {
    /// Takes a float layer's parameters, as f32.
    ///
    /// # Errors
    /// As [`rms_norm`](crate::rms_norm).
    pub fn from_float(norm: &candle_nn::RmsNorm) -> Result<Self> {
        let (weight, shape) = read("RmsNorm", ("weight", norm.weight()))?;
        let kernel = with_context(|cx| {
            quantlane::RmsNorm::new(cx, &View::new(&weight, &shape)?, norm.eps())
        })?;
        Ok(Self { kernel })
    }

    /// Normalizes the last axis of `x`.
    ///
    /// # Errors
    /// As [`rms_norm`](crate::rms_norm).
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        lift(run_norm::<Candle>("rms_norm", x.clone(), |cx, x| {
            self.kernel.forward(cx, x)
        }))
    }

    /// The memory that the weight takes.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.size_in_bytes()
    }
}

impl Module for RmsNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::forward(self, x)
    }
}

/// A parameter's values and shape.
fn read(op: &'static str, (name, tensor): Named) -> Result<(Vec<f32>, Vec<usize>)> {
    let floats = tensor.detach().to_dtype(DType::F32)?;
    let values = inspect(op, (name, &floats), |cx, x| x.view()?.to_vec(cx))?;
    Ok((values, tensor.dims().to_vec()))
}
