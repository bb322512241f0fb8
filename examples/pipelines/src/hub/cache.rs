//! One repository's part of the cache, in the layout that Python's `huggingface_hub` shares.
//!
//! | Path | Holds |
//! |---|---|
//! | `refs/main` | The commit that is cached |
//! | `blobs/ETAG` | A file's contents |
//! | `snapshots/COMMIT/NAME` | A link to its blob, or the contents where there are no links |
//! | `.no_exist/COMMIT/NAME` | Nothing: the commit has no such file |

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::checksum;

pub struct Cache {
    pub folder: PathBuf,
    locks: PathBuf,
    /// A field, so that a test can stand in for a file system without links.
    link: fn(&str, &Path) -> io::Result<()>,
}

impl Cache {
    /// `root` is the folder that holds every repository.
    pub fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self {
            folder: root.join(&name),
            locks: root.join(".locks").join(&name),
            link,
        }
    }

    /// Fails unless it takes new files.
    pub fn check_writable(&self) -> io::Result<()> {
        let blobs = self.folder.join("blobs");
        fs::create_dir_all(&blobs)?;
        tempfile::tempfile_in(blobs).map(drop)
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
        let (_lock, partial) = self.reserve("main");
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
        let blob = self.folder.join("blobs").join(part(etag)?);
        let (_lock, partial) = self.reserve(etag);
        if path.is_file() {
            return Ok(path);
        }
        let up = "../".repeat(2 + name.matches('/').count());
        let link = || {
            write(&path, |path| {
                (self.link)(&format!("{up}blobs/{etag}"), path)
            })
            .is_ok()
        };

        if let Ok(found) = fs::metadata(&blob) {
            let is_whole = size.is_none_or(|size| found.len() == size)
                && checksum::matches(&blob, etag)
                    .with_context(|| format!("cannot read {}", blob.display()))?;
            if !is_whole {
                write(&blob, |blob| fs::remove_file(blob))?;
            } else if link() {
                return Ok(path);
            }
        }
        write(&partial, |partial| fs::write(partial, ""))?;
        if let Err(error) = fill(&partial) {
            // The download's error is the one to report, and nothing reads a partial file.
            let _ = fs::remove_file(&partial);
            return Err(error);
        }
        // Until its blob is there, a link counts as no file.
        let place = if link() { &blob } else { &path };
        write(place, |place| fs::rename(&partial, place))?;
        Ok(path)
    }

    fn entry(&self, kind: &str, commit: &str, name: &str) -> Result<PathBuf> {
        let mut path = self.folder.join(kind).join(part(commit)?);
        for step in name.split('/') {
            path.push(part(step)?);
        }
        Ok(path)
    }

    /// A path for the unfinished file `name`, which no other run writes to while the lock is held.
    /// The system releases that when its holder ends, however that happens.
    fn reserve(&self, name: &str) -> (Option<File>, PathBuf) {
        let lock = write(&self.locks.join(format!("{name}.lock")), |path| {
            let file = File::create(path)?;
            file.lock()?;
            Ok(file)
        });
        let partial = match lock {
            // The name is fixed, so that the next run takes over what an interrupted one left.
            Ok(_) => format!("{name}.incomplete"),
            // Some file systems have no locks. Each run then makes its own copy.
            Err(_) => format!("{name}.{:x}.incomplete", fastrand::u64(..)),
        };
        (lock.ok(), self.folder.join("blobs").join(partial))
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
    if path.is_symlink() && !path.exists() {
        fs::remove_file(path)?;
    }
    cfg_select! {
        unix => std::os::unix::fs::symlink(blob, path),
        windows => std::os::windows::fs::symlink_file(blob.replace('/', "\\"), path),
        _ => Err(ErrorKind::Unsupported.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_links_the_snapshot_holds_the_contents() -> Result<()> {
        let root = tempfile::tempdir()?;
        let cache = Cache {
            link: |_, _| Err(ErrorKind::Unsupported.into()),
            ..Cache::new(root.path(), "tiny/bert")
        };
        for name in ["file", "folder/twin"] {
            let fill = |path: &Path| Ok(fs::write(path, "cat")?);
            let path = cache.store("commit", name, ("tag", Some(3)), fill)?;
            assert_eq!(path, cache.file("commit", name)?);
            assert!(!path.is_symlink() && fs::read(path)? == b"cat");
        }
        assert_eq!(fs::read_dir(cache.folder.join("blobs"))?.count(), 0);
        Ok(())
    }
}
