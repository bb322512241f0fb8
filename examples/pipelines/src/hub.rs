//! Finding a model's files: on the Hugging Face Hub, in a folder, or as one saved file.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use half::{bf16, f16};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};

/// Where a model comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A repository of the Hub, such as `timm/resnet18.a1_in1k`.
    Hub(String),
    /// A folder that is laid out like such a repository.
    Folder(PathBuf),
    /// A file that `--save` wrote.
    Saved(PathBuf),
}

impl Source {
    /// Reads the value of `--model`. A path that exists wins over a repository of the same name.
    ///
    /// # Errors
    /// If `model` is neither a path that exists nor shaped like a repository's name.
    pub fn resolve(model: &str) -> Result<Self> {
        let path = Path::new(model);
        if path.is_dir() {
            Ok(Self::Folder(path.into()))
        } else if path.exists() {
            Ok(Self::Saved(path.into()))
        } else if is_repository_name(model) {
            Ok(Self::Hub(model.into()))
        } else {
            bail!("the model {model:?} is no file or folder, nor a Hub name like OWNER/NAME")
        }
    }

    /// The local path of the model's file `name`, which is downloaded unless it is in the cache.
    ///
    /// # Errors
    /// If the model has no such file, and as [`optional_file`](Self::optional_file).
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.optional_file(name)?.with_context(|| match self {
            // The Hub's answer does not always tell the two apart.
            Self::Hub(_) => format!("the Hub has no model {self}, or it has no {name}"),
            _ => format!("{self} has no {name}"),
        })
    }

    /// [`file`](Self::file), for one that a model may lack.
    ///
    /// # Errors
    /// If a download is needed and fails, or if this is a saved file, which has no parts.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Hub(repository) => download(repository, name),
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.exists())),
            Self::Saved(_) => bail!("{self} is a file, not a model's folder with a {name}"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hub(repository) => f.write_str(repository),
            Self::Folder(path) | Self::Saved(path) => path.display().fmt(f),
        }
    }
}

/// Keeps a mistyped path from being sent to the Hub, where it can be told from a name.
fn is_repository_name(model: &str) -> bool {
    let parts = Path::new(model).components();
    !model.ends_with(".safetensors")
        && model.matches('/').count() == 1
        && parts
            .map(|part| matches!(part, Component::Normal(_)))
            .eq([true, true])
        && model
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c))
}

/// A cached file is used as it is, so that a second run needs no network.
fn download(repository: &str, name: &str) -> Result<Option<PathBuf>> {
    // Retries wait twice as long each time, and someone with no network should hear of it soon.
    let client = HFClient::builder().retry_max_attempts(2).build_sync();
    let (owner, model) = hf_hub::split_id(repository);
    let files = client
        .context("cannot set up the Hub's client")?
        .model(owner, model);
    let request = || files.download_file().filename(name);

    let mut outcome = request().local_files_only(true).send();
    if matches!(outcome, Err(HFError::LocalEntryNotFound { .. })) {
        ensure!(
            !offline(),
            "{name} of {repository} is not cached, and HF_HUB_OFFLINE is set"
        );
        outcome = request().progress(DownloadBar::new(name)?).send();
    }
    match outcome {
        Ok(path) => Ok(Some(path)),
        Err(HFError::EntryNotFound { .. }) => Ok(None),
        Err(
            HFError::RepoNotFound { .. } | HFError::AuthRequired { .. } | HFError::Forbidden { .. },
        ) => {
            bail!("the Hub has no model {repository}, or it is private and needs HF_TOKEN")
        }
        Err(error @ HFError::Request { .. }) => bail!(
            "cannot reach the Hub for {name} of {repository} ({}): check the network, or give \
             --model a folder or a saved file",
            anyhow!(error).root_cause()
        ),
        Err(error) => bail!("cannot download {name} of {repository}: {error}"),
    }
}

/// The Hub's other clients honor this variable, but hf-hub leaves it to its caller.
fn offline() -> bool {
    env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

/// Draws on stderr, if that is a terminal.
struct DownloadBar(ProgressBar);

impl DownloadBar {
    fn new(name: &str) -> Result<Self> {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {bytes}/{total_bytes}")?;
        let bar = ProgressBar::no_length()
            .with_style(style)
            .with_prefix(name.to_owned());
        Ok(Self(bar.with_finish(ProgressFinish::AndClear)))
    }
}

impl ProgressHandler for DownloadBar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                if let Some(file) = files.first() {
                    self.0.set_position(file.bytes_completed);
                }
            }
            DownloadEvent::AggregateProgress {
                bytes_completed, ..
            } => {
                self.0.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}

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
