//! Reading a float checkpoint.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use half::{bf16, f16};
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};

/// The tensors of a safetensors file, as f32, for a framework that has no reader of its own.
pub struct Weights {
    bytes: Vec<u8>,
    /// Where the tensors' offsets count from.
    start: usize,
    tensors: HashMap<String, TensorInfo>,
}

impl Weights {
    /// Reads the file at `path`.
    ///
    /// # Errors
    /// If it cannot be read or is not a whole safetensors file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (header, metadata) = SafeTensors::read_metadata(&bytes)
            .map_err(|error| anyhow!("{} is not a safetensors file: {error}", path.display()))?;
        let tensors = metadata.tensors().into_iter();
        Ok(Self {
            bytes,
            start: size_of::<u64>() + header,
            tensors: tensors.map(|(name, info)| (name, info.clone())).collect(),
        })
    }

    /// The shape of the tensor `name`, if there is one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|info| info.shape.as_slice())
    }

    /// The row-major values of the tensor `name`, which must be shaped `shape`.
    ///
    /// # Errors
    /// If it is missing, has another shape or does not hold floats.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let info = self.tensors.get(name);
        let info = info.with_context(|| format!("the weights have no tensor {name}"))?;
        ensure!(
            info.shape == shape,
            "{name} is shaped {:?}, not {shape:?}",
            info.shape
        );
        let (from, to) = info.data_offsets;
        let bytes = &self.bytes[self.start..][from..to];
        Ok(match info.dtype {
            Dtype::F16 => decode(bytes, |b| f16::from_le_bytes(b).to_f32()),
            Dtype::BF16 => decode(bytes, |b| bf16::from_le_bytes(b).to_f32()),
            Dtype::F32 => decode(bytes, f32::from_le_bytes),
            Dtype::F64 => decode(bytes, |b| f64::from_le_bytes(b) as f32),
            other => bail!("{name} holds {other}, not floats"),
        })
    }
}

fn decode<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(value).collect()
}
