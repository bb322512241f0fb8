//! Whether `--save` may write to a path, and how it does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::read_header;

/// The kind of safetensors file that a program saves.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// What a message calls one, such as "a saved ResNet".
    pub name: &'static str,
    /// Whether it is a [`quantlane::ModelFile`].
    pub model: bool,
    /// Tensors that every such file has.
    pub tensors: &'static [&'static str],
}

impl Kind {
    /// Checks that a file of this kind can be saved at `path` with nothing else lost. It reads no
    /// more than a header, so a program can call it before any long work.
    ///
    /// # Errors
    /// If `path` is no regular file or its folder takes no new one. Unless `force`, also if it is
    /// read-only, or is neither empty nor of this kind.
    pub fn check(&self, path: &Path, force: bool) -> Result<()> {
        (self.check_unnamed(path, force)).with_context(|| format!("cannot write {path:?}"))
    }

    /// Whether the file at `path` is of this kind, by its header.
    pub fn is_at(&self, path: &Path) -> bool {
        path.is_file() && File::open(path).is_ok_and(|file| self.fits(file))
    }

    fn check_unnamed(&self, path: &Path, force: bool) -> Result<()> {
        let names_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        ensure!(!names_folder, "it names a folder");
        let old = match fs::metadata(path) {
            // The folder of a link says nothing about that of its missing target.
            Err(error) if error.kind() == io::ErrorKind::NotFound && path.is_symlink() => {
                return Ok(());
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return check_folder_of(&std::path::absolute(path)?);
            }
            old => old?,
        };
        ensure!(old.is_file(), "it is not a regular file");
        if !force {
            ensure!(
                old.len() == 0 || self.fits(File::open(path)?),
                "it exists and is not {}; --force overwrites it",
                self.name
            );
            ensure!(
                !old.permissions().readonly(),
                "it is read-only; --force overwrites it"
            );
        }
        check_folder_of(&fs::canonicalize(path)?)
    }

    fn fits(&self, mut file: File) -> bool {
        read_header(&mut file).is_ok_and(|header| {
            let keys = header.metadata().as_ref();
            keys.is_some_and(|keys| keys.contains_key("quantlane")) == self.model
                && self.tensors.iter().all(|name| header.info(name).is_some())
        })
    }
}

/// Puts `bytes` at `path` all at once, so that a failure leaves any old file as it was. A link is
/// followed, and a file that is replaced hands on its permissions.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    let mut path = std::path::absolute(path)?;
    // `Kind::check` has refused a loop of links.
    while let Ok(target) = fs::read_link(&path) {
        path.pop();
        path.push(target);
    }
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    // Unlike `NamedTempFile::new_in`, this gives a new file the permissions that the umask allows.
    let mut new = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
    if let Some(old) = old {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file_mut().write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    Ok(())
}

/// Saving makes a new file beside the old one.
fn check_folder_of(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| folder.is_dir());
    let probe = tempfile::tempfile_in(folder.context("its folder does not exist")?);
    // The error's own message would name the temporary file.
    probe.map_err(|error| anyhow!("its folder takes no new file: {}", error.kind()))?;
    Ok(())
}
