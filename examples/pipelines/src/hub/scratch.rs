//! A cache for this run alone, for files that the shared one cannot take.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use tempfile::TempDir;

fn folder() -> MutexGuard<'static, Option<TempDir>> {
    static FOLDER: Mutex<Option<TempDir>> = Mutex::new(None);
    FOLDER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Its folder, if one was needed.
pub fn existing() -> Option<PathBuf> {
    folder().as_ref().map(|folder| folder.path().into())
}

/// Its folder, which is made if need be.
pub fn create() -> Result<PathBuf> {
    let mut slot = folder();
    let folder = slot.take().map_or_else(TempDir::new, Ok);
    let folder = folder.context("cannot write to the cache, nor make a temporary folder")?;
    Ok(slot.insert(folder).path().into())
}

/// Deletes what was downloaded for this run alone.
pub fn remove() {
    *folder() = None;
}
