//! The layer norm that stands between quantized layers.

use candle_core::{DType, Device, Module, Result, Tensor};
use quantlane::ErrorKind;

use crate::error::refusal;
use crate::{ModelFile, layer_norm};

/// [`layer_norm`] with its parameters, [for inference](crate#layers). Clones share them.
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
    weight: Tensor,
    bias: Tensor,
    epsilon: f64,
}

impl LayerNorm {
    /// Takes a float layer's parameters, as f32.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) for an RMS norm, and as [`layer_norm`].
    pub fn from_float(norm: &candle_nn::LayerNorm) -> Result<Self> {
        if !norm.remove_mean() {
            return Err(refusal(
                ErrorKind::Argument,
                "LayerNorm",
                "norm is an RMS norm",
            ));
        }
        // A copy, since an optimizer writes to a variable in place.
        let single = |tensor: &Tensor| tensor.detach().to_dtype(DType::F32)?.copy();
        let weight = single(norm.weight())?;
        let bias = norm.bias().map_or_else(|| weight.zeros_like(), single)?;
        Self::new(weight, bias, norm.eps())
    }

    fn new(weight: Tensor, bias: Tensor, epsilon: f64) -> Result<Self> {
        // Refuses now what `forward` would refuse later.
        layer_norm(&weight, &weight, &bias, epsilon)?;
        Ok(Self {
            weight,
            bias,
            epsilon,
        })
    }

    /// Normalizes the last axis of `x`.
    ///
    /// # Errors
    /// As [`layer_norm`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        layer_norm(x, &self.weight, &self.bias, self.epsilon)
    }

    /// The memory that the parameters take.
    pub fn size_in_bytes(&self) -> usize {
        2 * self.weight.elem_count() * size_of::<f32>()
    }
}

impl Module for LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::forward(self, x)
    }
}

impl ModelFile {
    /// Adds a layer norm, as the tensors `NAME.weight`, `NAME.bias` and `NAME.epsilon`.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_layer_norm(&mut self, name: &str, norm: &LayerNorm) -> Result<()> {
        let epsilon = Tensor::new(&[norm.epsilon as f32], &Device::Cpu)?;
        self.insert_tensor(&format!("{name}.weight"), &norm.weight)?;
        self.insert_tensor(&format!("{name}.bias"), &norm.bias)?;
        self.insert_tensor(&format!("{name}.epsilon"), &epsilon)
    }

    /// The layer norm called `name`.
    ///
    /// # Errors
    /// As [`tensor`](Self::tensor), and as [`layer_norm`] if its tensors do not fit each other.
    pub fn layer_norm(&self, name: &str) -> Result<LayerNorm> {
        let part = |part: &str| self.tensor(&format!("{name}.{part}"));
        let [epsilon] = part("epsilon")?.flatten_all()?.to_vec1::<f32>()?[..] else {
            let why = format_args!("{name}.epsilon is not one number");
            return Err(refusal(ErrorKind::Format, "ModelFile", why));
        };
        LayerNorm::new(part("weight")?, part("bias")?, epsilon.into())
    }
}
