//! Saving and loading quantized models.

use candle_core::{Device, Result, Tensor};

use crate::custom_op::inspect;
use crate::error::lift;
use crate::error::to_candle;
use crate::layers::{LayerNorm, QConv1d, QConv2d, QConvTranspose, QEmbedding, QLinear, RmsNorm};
use crate::threads::with_context;

const OP: &str = "ModelFile";

/// Named layers, quantization parameters, f32 tensors and texts that save as one safetensors file.
///
/// It is a [`quantlane::ModelFile`], so Burn's adapter reads and writes the same files.
///
/// ```
/// use quantlane_candle::{ModelFile, QLinear, QWeights};
///
/// let weights = QWeights::new(vec![127, -64, 3, 0], &[2, 2], &[0.01, 0.5], None)?;
/// let mut file = ModelFile::new();
/// file.insert_linear("head", &QLinear::from_weights(&weights)?)?;
///
/// let file = ModelFile::from_bytes(&file.to_bytes()?)?;
/// assert_eq!(file.linear("head")?.to_weights(), weights);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ModelFile(pub(crate) quantlane::ModelFile);

quantlane_model::model_file_methods!();

impl ModelFile {
    /// Adds a copy of `tensor`, such as an embedding table. It may track gradients.
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) unless it is f32, and as
    /// [`insert_params`](Self::insert_params).
    pub fn insert_tensor(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        inspect(OP, ("tensor", tensor), |_, tensor| {
            self.0.insert_tensor(name, &tensor.view()?)
        })
    }

    /// A copy of the tensor called `name`, on the CPU.
    ///
    /// # Errors
    /// As [`params`](Self::params).
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let array = self.0.tensor(name).map_err(to_candle)?;
        let shape = array.shape().to_vec();
        Tensor::from_vec(array.into_vec(), shape, &Device::Cpu)
    }
}
