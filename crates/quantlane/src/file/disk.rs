//! Opening a file, and replacing one all at once.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// Writes a file's content. It may be called again, for another file.
type Content<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

pub(super) fn open(path: &Path) -> io::Result<File> {
    regular(path)?;
    File::open(path)
}

/// Writes a temporary file beside `path` and renames it. A failure removes the temporary file.
///
/// # Errors
/// Those of the system, or of `content`.
pub fn replace(path: &Path, content: Content) -> io::Result<()> {
    let old = match regular(path) {
        Ok(old) => Some(old),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
        Err(cause) => return Err(cause),
    };
    let path = follow_links(std::path::absolute(path)?)?;
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;

    let mut options = OpenOptions::new();
    options.write(true);
    // A new model gets whatever the umask allows. A replacement is private until it is whole.
    #[cfg(unix)]
    if old.is_some() {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        content(&mut writer)?;
        writer.flush()?;
        if let Some(old) = &old {
            file.set_permissions(old.permissions())?;
        }
        file.sync_all()
    };
    staged(folder, options, &fill)?.persist(&path)?;
    // This hurries the rename to disk. Windows cannot open a folder this way, and the file is whole
    // either way.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// A closed temporary file in `folder`, which `fill` has written.
fn staged(
    folder: &Path,
    mut options: OpenOptions,
    fill: &dyn Fn(&File) -> io::Result<()>,
) -> io::Result<tempfile::TempPath> {
    let mut names = tempfile::Builder::new();
    names.prefix(".quantlane-");

    // The file has no name until it is whole, so a killed process leaves nothing. This needs a file
    // system that can do it, and /proc.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, OFlags, linkat};
        use std::os::{fd::AsRawFd, unix::fs::OpenOptionsExt};

        let flags = OFlags::TMPFILE.bits().cast_signed();
        if let Ok(file) = options.clone().custom_flags(flags).open(folder) {
            fill(&file)?;
            let source = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            if let Ok(named) = names.make_in(folder, link) {
                return Ok(named.into_temp_path());
            }
        }
    }
    // Unlike `tempfile_in`, this does not add the temporary name to an error.
    let new = names.make_in(folder, |name| options.create_new(true).open(name))?;
    fill(new.as_file())?;
    Ok(new.into_temp_path())
}

/// A device or a pipe may never end when read, and a rename would destroy it.
fn regular(path: &Path) -> io::Result<Metadata> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    Ok(metadata)
}

/// Unlike `fs::canonicalize`, this follows a link to a file that does not exist yet.
fn follow_links(mut path: PathBuf) -> io::Result<PathBuf> {
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        let target = fs::read_link(&path)?;
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("too many symbolic links"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_half_way_leaves_the_old_file_and_nothing_else() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("model");
        fs::write(&path, "old")?;
        let failure = replace(&path, &|out| {
            out.write_all(&[0; 1 << 16])?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert_eq!(failure.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path)?, b"old");
        assert_eq!(fs::read_dir(&folder)?.count(), 1);
        Ok(())
    }

    /// What the folder holds half way is what a killed process would leave.
    #[cfg(target_os = "linux")]
    #[test]
    fn a_file_has_no_name_until_it_is_whole() -> io::Result<()> {
        use std::os::unix::fs::OpenOptionsExt;

        let folder = tempfile::tempdir()?;
        let flags = rustix::fs::OFlags::TMPFILE.bits().cast_signed();
        if let Err(cause) = (File::options().write(true).custom_flags(flags)).open(&folder) {
            return writeln!(io::stderr(), "skipped a test that needs O_TMPFILE: {cause}");
        }
        let path = folder.path().join("model");
        replace(&path, &|out| {
            out.write_all(&[7; 1 << 16])?;
            assert_eq!(fs::read_dir(&folder)?.count(), 0);
            Ok(())
        })?;
        assert_eq!(fs::read(&path)?, [7; 1 << 16]);
        Ok(())
    }
}
