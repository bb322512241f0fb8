//! Finding a model's files: on the Hugging Face Hub, in a folder, or as one saved file.

mod cache;
mod checksum;
mod client;
mod download;
mod environment;
mod retry;
mod scratch;
mod weights;

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use download::Need;
pub use scratch::remove as remove_scratch;
pub use weights::Weights;
pub(crate) use weights::check_finite;

/// Where a model comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A repository of the Hub, such as `timm/resnet18.a1_in1k` or `gpt2`.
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
    /// If `model` is neither a path that exists nor shaped like a repository's name, or if it is a
    /// Git LFS pointer.
    pub fn resolve(model: &str) -> Result<Self> {
        let path = Path::new(model);
        if path.is_dir() {
            Ok(Self::Folder(path.into()))
        } else if path.exists() {
            refuse_lfs_pointer(path)?;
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
        let found = self.find(name, Need::Required).and_then(|path| {
            path.with_context(|| match self {
                // The Hub's answer does not always tell the two apart.
                Self::Hub(_) => format!("the Hub has no model {self}, or it has no {name}"),
                _ => format!("{self} has no {name}"),
            })
        });
        match self {
            // A name of one part is as likely to be a mistyped path.
            Self::Hub(model) if !model.contains('/') => found.with_context(|| {
                format!("the model {model:?} is no file or folder, so it is taken for a Hub name")
            }),
            _ => found,
        }
    }

    /// [`file`](Self::file), for one that a model may lack.
    ///
    /// With `HF_HUB_OFFLINE` or while the Hub is down, a file of a cached model that is neither
    /// cached nor recorded as missing counts as missing, with a warning.
    ///
    /// # Errors
    /// If a download is needed and fails, if the file is a Git LFS pointer, or if this is a saved
    /// file, which has no parts.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        self.find(name, Need::Optional)
    }

    /// Refuses a model that is not all in its weights.
    pub(crate) fn refuse_adapter(&self) -> Result<()> {
        ensure!(
            self.optional_file("adapter_config.json")?.is_none(),
            "it has an adapter_config.json, and adapters are not supported: merge it first"
        );
        Ok(())
    }

    /// The path to give to [`Weights::load`]: the model's `model.safetensors`, or else the index of
    /// its shards, which are all fetched.
    ///
    /// # Errors
    /// As [`file`](Self::file), for the weights or for any shard.
    pub fn weights(&self) -> Result<PathBuf> {
        if let Some(whole) = self.find(weights::WHOLE, Need::Either)? {
            return Ok(whole);
        }
        let Some(index) = self.find(weights::INDEX, Need::Either)? else {
            return self.file(weights::WHOLE);
        };
        for shard in BTreeSet::from_iter(weights::read_index(&index)?.values()) {
            self.file(shard)?;
        }
        Ok(index)
    }

    fn find(&self, name: &str, need: Need) -> Result<Option<PathBuf>> {
        let path = match self {
            Self::Hub(repository) => download::file(repository, name, need)?,
            Self::Folder(folder) => Some(folder.join(name)).filter(|path| path.exists()),
            Self::Saved(_) => bail!("{self} is a file, not a model's folder with a {name}"),
        };
        if let Some(path) = &path {
            refuse_lfs_pointer(path)?;
        }
        Ok(path)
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
    !model.ends_with(".safetensors")
        && model.matches('/').count() <= 1
        && model
            .split('/')
            .all(|part| !matches!(part, "" | "." | ".."))
        && model
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c))
}

/// A clone made without Git LFS has three lines of text in place of each large file.
fn refuse_lfs_pointer(path: &Path) -> Result<()> {
    const POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

    // What is read from a pipe would be lost to its real reader.
    if !path.is_file() {
        return Ok(());
    }
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(POINTER.len() as u64).read_to_end(&mut start))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        start != POINTER,
        "{} is a Git LFS pointer, not the file itself: run `git lfs pull` in its repository",
        path.display()
    );
    Ok(())
}
