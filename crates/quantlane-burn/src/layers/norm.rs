//! The layer norm that stands between quantized layers.

use burn::module::Module;
use burn::tensor::{DType, Device, Tensor};
use quantlane::adapter::error;
use quantlane::{ErrorKind, Result};

use super::weights::vector;
use crate::{ModelFile, layer_norm};

/// [`layer_norm`] with its parameters, [for inference](crate#layers). Clones share them.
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
    #[module(skip)]
    weight: Tensor<1>,
    #[module(skip)]
    bias: Tensor<1>,
    epsilon: f64,
}

impl LayerNorm {
    /// Takes a float layer's parameters, as f32. Burn keeps its `epsilon` private, so pass the one
    /// from its configuration.
    ///
    /// # Errors
    /// As [`layer_norm`].
    pub fn from_float(norm: &burn_nn::LayerNorm, epsilon: f64) -> Result<Self> {
        let weight = vector("LayerNorm", &["gamma"], norm.gamma.val())?;
        let bias = match &norm.beta {
            Some(beta) => vector("LayerNorm", &["beta"], beta.val())?,
            None => vec![0.0; weight.len()],
        };
        Self::new(plain(&weight), plain(&bias), epsilon)
    }

    fn new(weight: Tensor<1>, bias: Tensor<1>, epsilon: f64) -> Result<Self> {
        // Refuses now what `forward` would refuse later.
        layer_norm(weight.clone(), weight.clone(), bias.clone(), epsilon)?;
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
    pub fn forward<const D: usize>(&self, x: Tensor<D>) -> Result<Tensor<D>> {
        layer_norm(x, self.weight.clone(), self.bias.clone(), self.epsilon)
    }

    /// The memory that the parameters take.
    pub fn size_in_bytes(&self) -> usize {
        2 * self.weight.dims()[0] * size_of::<f32>()
    }
}

/// A tensor that has nothing to do with autodiff.
fn plain(values: &[f32]) -> Tensor<1> {
    Tensor::from_data(values, (&Device::flex(), DType::F32))
}

impl ModelFile {
    /// Adds a layer norm, as the tensors `NAME.weight`, `NAME.bias` and `NAME.epsilon`.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_layer_norm(&mut self, name: &str, norm: &LayerNorm) -> Result<()> {
        self.insert_tensor(&format!("{name}.weight"), norm.weight.clone())?;
        self.insert_tensor(&format!("{name}.bias"), norm.bias.clone())?;
        self.insert_tensor(&format!("{name}.epsilon"), plain(&[norm.epsilon as f32]))
    }

    /// The layer norm called `name`.
    ///
    /// # Errors
    /// As [`tensor`](Self::tensor), and as [`layer_norm`] if its tensors do not fit each other.
    pub fn layer_norm(&self, name: &str) -> Result<LayerNorm> {
        let part = |part: &str| self.tensor::<1>(&format!("{name}.{part}"));
        let [epsilon] = vector("ModelFile", &["epsilon"], part("epsilon")?)?[..] else {
            let why = format_args!("{name}.epsilon is not one number");
            return Err(error(ErrorKind::Format, "ModelFile", why));
        };
        LayerNorm::new(part("weight")?, part("bias")?, epsilon.into())
    }
}
