//! Saving and loading quantized models.

use std::path::Path;

use burn::tensor::{DType, Device, Tensor, TensorData};
use quantlane::adapter::error;
use quantlane::{ErrorKind, QParams, Result};

use crate::apply::inspect;
use crate::context::context;
use crate::layers::{LayerNorm, QConv1d, QConv2d, QEmbedding, QLinear, RmsNorm};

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

impl From<quantlane::ModelFile> for ModelFile {
    fn from(file: quantlane::ModelFile) -> Self {
        Self(file)
    }
}

impl From<ModelFile> for quantlane::ModelFile {
    fn from(file: ModelFile) -> Self {
        file.0
    }
}

impl ModelFile {
    /// A file with no entries.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the file at `path`.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if it cannot be read, and otherwise as
    /// [`from_bytes`](Self::from_bytes).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        quantlane::ModelFile::load(path).map(Self)
    }

    /// Reads a file that is in memory.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format), naming the tensor or the cause, if the bytes are
    /// truncated, are in another format or a newer version, or hold an unusable entry.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        quantlane::ModelFile::from_bytes(bytes).map(Self)
    }

    /// Writes the file to `path`, replacing an old one only once the new one is whole and on disk.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if writing fails, and otherwise as
    /// [`to_bytes`](Self::to_bytes). The old file is then untouched.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.0.save(path)
    }

    /// The bytes that [`save`](Self::save) writes.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if the names overflow the header of safetensors.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.0.to_bytes()
    }

    /// Adds a linear layer, with its options.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if `name`, or that of one of its tensors, is taken.
    pub fn insert_linear(&mut self, name: &str, layer: &QLinear) -> Result<()> {
        self.0.insert_linear(name, layer.kernel.get()?)
    }

    /// Adds a convolution layer, with its options.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_conv2d(&mut self, name: &str, layer: &QConv2d) -> Result<()> {
        self.0.insert_conv2d(name, layer.kernel.get()?)
    }

    /// Adds a layer norm, as the tensors `NAME.weight`, `NAME.bias` and `NAME.epsilon`.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if any of those names is taken. None is then added.
    pub fn insert_layer_norm(&mut self, name: &str, norm: &LayerNorm) -> Result<()> {
        self.0.insert_layer_norm(name, norm.kernel.get()?)
    }

    /// Adds a convolution layer for sequences, as one for images of one row.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_conv1d(&mut self, name: &str, layer: &QConv1d) -> Result<()> {
        self.0.insert_conv1d(name, layer.kernel.get()?)
    }

    /// Adds an RMS norm, as the tensors `NAME.weight` and `NAME.rms_epsilon`.
    ///
    /// # Errors
    /// As [`insert_layer_norm`](Self::insert_layer_norm).
    pub fn insert_rms_norm(&mut self, name: &str, norm: &RmsNorm) -> Result<()> {
        self.0.insert_rms_norm(name, norm.kernel.get()?)
    }

    /// Adds a table of embeddings, as the linear layer that is tied to it.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_embedding(&mut self, name: &str, table: &QEmbedding) -> Result<()> {
        self.0.insert_embedding(name, table.kernel.get()?)
    }

    /// Adds a scale and a zero point, such as those of a residual sum.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_params(&mut self, name: &str, params: QParams) -> Result<()> {
        self.0.insert_params(name, params)
    }

    /// Adds a copy of `tensor`, such as an embedding table. It may track gradients.
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) unless it is f32, and as
    /// [`insert_linear`](Self::insert_linear).
    pub fn insert_tensor<const D: usize>(&mut self, name: &str, tensor: Tensor<D>) -> Result<()> {
        inspect(OP, &["tensor"], tensor, |_, tensor| {
            self.0.insert_tensor(name, &tensor.view()?)
        })
    }

    /// Adds a text, such as a tokenizer or the names of classes.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_text(&mut self, name: &str, text: &str) -> Result<()> {
        self.0.insert_text(name, text)
    }

    /// The linear layer called `name`, with the options that it was saved with.
    ///
    /// # Errors
    /// As [`params`](Self::params), and as [`QLinear::from_weights`].
    pub fn linear(&self, name: &str) -> Result<QLinear> {
        let kernel = self.0.linear(&context()?, name)?;
        Ok(QLinear {
            kernel: kernel.into(),
        })
    }

    /// The convolution layer called `name`, with the options that it was saved with.
    ///
    /// # Errors
    /// As [`params`](Self::params), and as [`QConv2d::from_weights`].
    pub fn conv2d(&self, name: &str) -> Result<QConv2d> {
        let kernel = self.0.conv2d(&context()?, name)?;
        Ok(QConv2d {
            kernel: kernel.into(),
        })
    }

    /// The layer norm called `name`.
    ///
    /// # Errors
    /// As [`params`](Self::params), and as [`layer_norm`](crate::layer_norm) if its tensors do not
    /// fit each other.
    pub fn layer_norm(&self, name: &str) -> Result<LayerNorm> {
        let kernel = self.0.layer_norm(&context()?, name)?;
        Ok(LayerNorm {
            kernel: kernel.into(),
        })
    }

    /// The convolution layer of one row called `name`.
    ///
    /// # Errors
    /// As [`linear`](Self::linear).
    pub fn conv1d(&self, name: &str) -> Result<QConv1d> {
        Ok(QConv1d {
            kernel: self.0.conv1d(&context()?, name)?.into(),
        })
    }

    /// The RMS norm called `name`.
    ///
    /// # Errors
    /// As [`layer_norm`](Self::layer_norm).
    pub fn rms_norm(&self, name: &str) -> Result<RmsNorm> {
        Ok(RmsNorm {
            kernel: self.0.rms_norm(&context()?, name)?.into(),
        })
    }

    /// The weights of the linear layer called `name`, as a table of embeddings.
    ///
    /// # Errors
    /// As [`linear`](Self::linear).
    pub fn embedding(&self, name: &str) -> Result<QEmbedding> {
        Ok(QEmbedding {
            kernel: self.0.embedding(name)?.into(),
        })
    }

    /// The parameters called `name`.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if there is no such entry or it is of another kind.
    pub fn params(&self, name: &str) -> Result<QParams> {
        self.0.params(name)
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
            return Err(error(ErrorKind::Shape, OP, message));
        }
        let data = TensorData::new(array.into_vec(), shape);
        Ok(Tensor::from_data(data, (&Device::flex(), DType::F32)))
    }

    /// The text called `name`.
    ///
    /// # Errors
    /// As [`params`](Self::params).
    pub fn text(&self, name: &str) -> Result<&str> {
        self.0.text(name)
    }

    /// Whether an entry of any kind is called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// Drops the entry called `name`, and says whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        self.0.remove(name)
    }

    /// The names of the entries, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.names()
    }
}
