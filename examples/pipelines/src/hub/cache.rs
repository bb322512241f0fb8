//! One repository's part of the cache, in the layout that Python's `huggingface_hub` shares.
//!
//! | Path | Holds |
//! |---|---|
//! | `refs/main` | The commit that is cached |
//! | `blobs/ETAG` | A file's contents |
//! | `snapshots/COMMIT/NAME` | A link to its blob |
//! | `.no_exist/COMMIT/NAME` | Nothing: the commit has no such file |

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::environment;

pub struct Cache {
    pub folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(repository: &str) -> Result<Self> {
        let root = environment::cache()?;
        let name = format!("models--{}", repository.replace('/', "--"));
        Ok(Self {
            folder: root.join(&name),
            locks: root.join(".locks").join(&name),
        })
    }

    /// The cached commit, if any file of the repository has been asked for.
    pub fn commit(&self) -> Result<Option<String>> {
        let path = self.folder.join("refs/main");
        match fs::read_to_string(&path) {
            Ok(commit) => Ok(Some(commit.trim().to_owned()).filter(|commit| !commit.is_empty())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub fn set_commit(&self, commit: &str) -> Result<()> {
        let path = self.folder.join("refs/main");
        let _lock = self.lock("main")?;
        let partial = path.with_extension("incomplete");
        write(&partial, |partial| fs::write(partial, commit))?;
        write(&path, |path| fs::rename(&partial, path))
    }

    /// Where the file `name` of `commit` is, once it is cached.
    pub fn file(&self, commit: &str, name: &str) -> Result<PathBuf> {
        self.entry("snapshots", commit, name)
    }

    pub fn is_missing(&self, commit: &str, name: &str) -> Result<bool> {
        Ok(self.entry(".no_exist", commit, name)?.is_file())
    }

    pub fn set_missing(&self, commit: &str, name: &str) -> Result<()> {
        let path = self.entry(".no_exist", commit, name)?;
        write(&path, |path| fs::write(path, ""))
    }

    /// Caches a file. Unless its blob is there already, `fill` writes the contents to a path.
    ///
    /// Another run that is storing the same blob is waited for.
    pub fn store(
        &self,
        commit: &str,
        name: &str,
        (etag, size): (&str, Option<u64>),
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let path = self.file(commit, name)?;
        let blobs = self.folder.join("blobs");
        let blob = blobs.join(part(etag)?);
        let _lock = self.lock(etag)?;

        let is_whole = |path: &Path| {
            fs::metadata(path).is_ok_and(|found| size.is_none_or(|size| found.len() == size))
        };
        if !is_whole(&blob) && !is_whole(&path) {
            // The name is fixed, so that the next run takes over what an interrupted one left.
            let partial = blobs.join(format!("{etag}.incomplete"));
            write(&partial, |partial| fs::write(partial, ""))?;
            if let Err(error) = fill(&partial) {
                // The download's error is the one to report, and nothing reads a partial file.
                let _ = fs::remove_file(&partial);
                return Err(error);
            }
            write(&blob, |blob| fs::rename(&partial, blob))?;
        }
        if !is_whole(&path) {
            let up = "../".repeat(2 + name.matches('/').count());
            write(&path, |path| link(&format!("{up}blobs/{etag}"), path))?;
        }
        Ok(path)
    }

    fn entry(&self, kind: &str, commit: &str, name: &str) -> Result<PathBuf> {
        let mut path = self.folder.join(kind).join(part(commit)?);
        for step in name.split('/') {
            path.push(part(step)?);
        }
        Ok(path)
    }

    /// The system releases the lock when its holder ends, however that happens.
    fn lock(&self, name: &str) -> Result<File> {
        write(&self.locks.join(format!("{name}.lock")), |path| {
            let file = File::create(path)?;
            file.lock()?;
            Ok(file)
        })
    }
}

/// Names come from the Hub and from a model's files, and must not lead out of the cache.
fn part(name: &str) -> Result<&str> {
    let first = Path::new(name).components().next();
    ensure!(
        first == Some(Component::Normal(name.as_ref())),
        "{name:?} is not a valid name in the cache"
    );
    Ok(name)
}

/// Runs `action` once the folder of `path` exists.
fn write<T>(path: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| action(path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Makes `path` lead to `blob`, which is relative to its folder.
fn link(blob: &str, path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path)?;
    }
    cfg_select! {
        unix => std::os::unix::fs::symlink(blob, path),
        // Windows keeps symbolic links for privileged users.
        _ => fs::hard_link(path.with_file_name(blob), path),
    }
}
