//! Saving and loading quantized models.

use burn::tensor::{DType, Device, Tensor, TensorData};
use quantlane::Error;
use quantlane::{ErrorKind, Result};

use crate::apply::inspect;
use crate::context::with_context;
use crate::error::lift;
use crate::layers::{LayerNorm, QConv1d, QConv2d, QConvTranspose, QEmbedding, QLinear, RmsNorm};

const OP: &str = "ModelFile";

/// Named layers, quantization parameters, f32 tensors and texts that save as one safetensors file.
///
/// It is a [`quantlane::ModelFile`], so candle's adapter reads and writes the same files.
///
/// ```
/// use quantlane_burn::{ModelFile, QLinear, QWeights};
///
/// let weights = QWeights::new(vec![127, -64, 3, 0], &[2, 2], &[0.01, 0.5], None)?;
/// let mut file = ModelFile::new();
/// file.insert_linear("head", &QLinear::from_weights(&weights)?)?;
///
/// let file = ModelFile::from_bytes(&file.to_bytes()?)?;
/// assert_eq!(file.linear("head")?.to_weights(), weights);
/// # Ok::<(), quantlane_burn::Error>(())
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
    pub fn insert_tensor<const D: usize>(&mut self, name: &str, tensor: Tensor<D>) -> Result<()> {
        inspect(OP, &["tensor"], tensor, |_, tensor| {
            self.0.insert_tensor(name, &tensor.view()?)
        })
    }

    /// A copy of the tensor called `name`, on the Flex device. Burn has no rank 0, so a scalar has
    /// shape `[1]`.
    ///
    /// # Errors
    /// As [`params`](Self::params), and [`Shape`](crate::ErrorKind::Shape) unless its rank is `D`.
    pub fn tensor<const D: usize>(&self, name: &str) -> Result<Tensor<D>> {
        let array = self.0.tensor(name)?;
        let shape = match array.shape() {
            [] => vec![1],
            shape => shape.to_vec(),
        };
        if shape.len() != D {
            let message = format_args!("tensor {name:?} has shape {shape:?}, not rank {D}");
            return Err(Error::new(ErrorKind::Shape, OP, message));
        }
        let data = TensorData::new(array.into_vec(), shape);
        Ok(Tensor::from_data(data, (&Device::flex(), DType::F32)))
    }
}
