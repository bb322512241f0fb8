//! Reading a float checkpoint.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use half::{bf16, f16};
use quantlane_example_support::read_header;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::json::{Json, read_text};

/// The name of a checkpoint that is one file.
pub(super) const WHOLE: &str = "model.safetensors";
/// The name of the list of a checkpoint's shards.
pub(super) const INDEX: &str = "model.safetensors.index.json";

/// The tensors of a safetensors checkpoint, as f32. Each stays on disk until it is asked for.
pub struct Weights {
    /// Each file, and where its tensors' offsets count from.
    files: Vec<(Mutex<File>, u64)>,
    /// With the number of its file.
    tensors: HashMap<String, (usize, TensorInfo)>,
}

/// The shard that holds each tensor, by the index at `path`.
pub(super) fn read_index(path: &Path) -> Result<BTreeMap<String, String>> {
    let shards: BTreeMap<String, String> =
        Json::parse(INDEX, &read_text(path)?)?.require("weight_map")?;
    if let Some(name) = shards
        .values()
        .find(|name| Path::new(name).file_name() != Some(name.as_ref()))
    {
        bail!("{INDEX}: {name:?} is not the name of a file beside it");
    }
    Ok(shards)
}

impl Weights {
    /// Opens the file at `path`. If that is a `model.safetensors.index.json`, it opens the shards
    /// beside it.
    ///
    /// # Errors
    /// If one cannot be read or is not a whole safetensors file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut weights) = (
            path.as_ref(),
            Self {
                files: Vec::new(),
                tensors: HashMap::new(),
            },
        );
        if !path.ends_with(INDEX) {
            return weights.add(path, |_| true).map(|()| weights);
        }
        let index = read_index(path)?;
        for shard in BTreeSet::from_iter(index.values()) {
            weights.add(&path.with_file_name(shard), |name| {
                index.get(name) == Some(shard)
            })?;
        }
        match index.iter().find(|(name, _)| weights.shape(name).is_none()) {
            Some((name, shard)) => bail!("{shard} has no tensor {name}, though {INDEX} says so"),
            None => Ok(weights),
        }
    }

    fn add(&mut self, path: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let mut file =
            File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (start, metadata) = whole_header(&mut file)
            .map_err(|error| anyhow!("{} is not a safetensors file: {error}", path.display()))?;
        let tensors = metadata
            .tensors()
            .into_iter()
            .filter(|(name, _)| wanted(name));
        self.tensors
            .extend(tensors.map(|(name, info)| (name, (self.files.len(), info.clone()))));
        self.files.push((Mutex::new(file), start));
        Ok(())
    }

    /// The name and shape of each tensor.
    pub(crate) fn shapes(&self) -> impl Iterator<Item = (&String, &Vec<usize>)> {
        self.tensors
            .iter()
            .map(|(name, (_, info))| (name, &info.shape))
    }

    /// The shape of the tensor `name`, if there is one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors
            .get(name)
            .map(|(_, info)| info.shape.as_slice())
    }

    /// The row-major values of the tensor `name`, which must be shaped `shape`.
    ///
    /// # Errors
    /// If it is missing, has another shape or does not hold floats.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let info = self.tensors.get(name);
        let (file, info) = info.with_context(|| format!("the weights have no tensor {name}"))?;
        ensure!(
            info.shape == shape,
            "{name} is shaped {:?}, not {shape:?}",
            info.shape
        );
        let (from, to) = info.data_offsets;
        let (file, start) = &self.files[*file];
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(start + from as u64))?;
        let (file, len) = (&mut *file, to - from);
        let values = match info.dtype {
            Dtype::F16 => decode(file, len, |b| f16::from_le_bytes(b).to_f32()),
            Dtype::BF16 => decode(file, len, |b| bf16::from_le_bytes(b).to_f32()),
            Dtype::F32 => decode(file, len, f32::from_le_bytes),
            Dtype::F64 => decode(file, len, |b| f64::from_le_bytes(b) as f32),
            other => bail!("{name} holds {other}, not floats"),
        };
        values.with_context(|| format!("cannot read {name}"))
    }

    /// [`get`](Self::get), which refuses damaged weights while their name is still known. A ReLU
    /// may turn NaN into zero, so they could give answers that look sound.
    pub(crate) fn finite(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let values = self.get(name, shape)?;
        check_finite(name, &values).map(|()| values)
    }
}

pub(crate) fn check_finite(name: &str, values: &[f32]) -> Result<()> {
    // With no early exit, the loop is vectorized.
    let damaged = values.iter().filter(|value| !value.is_finite()).count();
    ensure!(damaged == 0, "{name} has a weight that is not finite");
    Ok(())
}

/// The header of a file that has all its tensors, and where it ends.
fn whole_header(file: &mut File) -> Result<(u64, Metadata)> {
    let (size, metadata) = (file.metadata()?.len(), read_header(file)?);
    let start = file.stream_position()?;
    let (found, wanted) = (size.saturating_sub(start), metadata.data_len() as u64);
    ensure!(
        found == wanted,
        "it has {found} bytes of tensors, not {wanted}"
    );
    Ok((start, metadata))
}

fn decode<const N: usize>(
    file: &mut File,
    len: usize,
    value: impl Fn([u8; N]) -> f32,
) -> Result<Vec<f32>> {
    let (mut values, mut buffer) = (Vec::new(), [0; 1 << 16]);
    values.try_reserve_exact(len / N)?;
    while values.len() < len / N {
        let bytes = &mut buffer[..(len - values.len() * N).min(1 << 16)];
        file.read_exact(bytes)?;
        values.extend(bytes.as_chunks().0.iter().copied().map(&value));
    }
    Ok(values)
}
