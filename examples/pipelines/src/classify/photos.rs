//! The photos under the paths that a user names, decoded one at a time.

use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, ensure};
use image::RgbImage;
use quantlane_example_support::photo;
use walkdir::{DirEntry, WalkDir};

use crate::cli::warn;

/// What counts as a photo in a folder, in either case. A file named outright may end in anything.
const ENDINGS: [&str; 7] = ["jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp"];

/// Reads photos, and names and counts the inputs that it has to skip.
#[derive(Default)]
pub(super) struct Reader {
    skipped: usize,
}

impl Reader {
    /// The photo at `path`, or those anywhere under it, sorted by name.
    pub(super) fn photos(&mut self, path: &Path) -> impl Iterator<Item = (PathBuf, RgbImage)> {
        files(path).filter_map(|file| {
            let photo = file.and_then(|file| photo::open_reduced(&file).map(|photo| (file, photo)));
            photo.inspect_err(|error| self.skip(error)).ok()
        })
    }

    fn skip(&mut self, error: &Error) {
        warn(format_args!("{error:#}"));
        self.skipped += 1;
    }

    /// An error if anything was skipped.
    pub(super) fn finish(self) -> Result<()> {
        ensure!(self.skipped != 1, "1 input was skipped");
        ensure!(self.skipped == 0, "{} inputs were skipped", self.skipped);
        Ok(())
    }
}

fn files(path: &Path) -> Box<dyn Iterator<Item = Result<PathBuf>> + '_> {
    if !path.is_dir() {
        return Box::new([Ok(path.to_owned())].into_iter());
    }
    // Hidden entries are thumbnails and the `._photo.jpg` that macOS leaves, which are no photos.
    let visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    let mut found = (walk.into_iter().filter_entry(visible))
        .filter_map(|entry| match entry {
            Ok(entry) => is_photo(&entry).then(|| Ok(entry.into_path())),
            Err(error) => Some(Err(anyhow!("{error}"))),
        })
        .peekable();
    if found.peek().is_none() {
        let error = anyhow!("{path:?} holds no JPEG, PNG or WebP photo");
        return Box::new([Err(error)].into_iter());
    }
    Box::new(found)
}

/// Pictures in other formats count too, so that they are named as skipped rather than missed.
fn is_photo(entry: &DirEntry) -> bool {
    const UNSUPPORTED: [&str; 7] = ["avif", "bmp", "gif", "heic", "heif", "tif", "tiff"];
    let ending = entry.path().extension().unwrap_or_default();
    let mut known = ENDINGS.iter().chain(&UNSUPPORTED);
    entry.file_type().is_file() && known.any(|known| ending.eq_ignore_ascii_case(known))
}
