//! Saving and loading by path.

use std::path::Path;
use std::{fs, io};

use quantlane::ErrorKind::{Format, Io};
use quantlane::ModelFile;

use crate::assert_refused;
use crate::fixture::{BYTES, SAVED};

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn save(path: &Path) -> quantlane::Result<()> {
    ModelFile::from_bytes(BYTES)?.save(path)
}

#[test]
fn a_save_replaces_the_file_and_never_writes_into_it() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (path, old) = (folder.path().join("model"), folder.path().join("old"));
    fs::write(&path, "old")?;
    fs::hard_link(&path, &old)?;
    save(&path)?;
    assert_eq!(ModelFile::load(&path)?.to_bytes()?, SAVED);
    assert_eq!(fs::read(&old)?, b"old");
    assert_eq!(fs::read_dir(&folder)?.count(), 2);
    Ok(())
}

#[test]
fn failures_name_the_path_and_leave_nothing() -> Outcome {
    let folder = tempfile::tempdir()?;
    let at = |name| folder.path().join(name);
    assert_refused(ModelFile::load(at("absent")), Io, "absent");
    assert_refused(ModelFile::load(&folder), Io, "not a regular file");
    assert_refused(save(folder.path()), Io, "not a regular file");
    assert_refused(save(&at("absent/model")), Io, "absent");
    // This one fails at the rename, once the temporary file is whole.
    #[cfg(target_os = "linux")]
    assert_refused(save(&at("model/")), Io, "model/");
    assert_eq!(fs::read_dir(&folder)?.count(), 0);

    fs::write(at("short"), &BYTES[..100])?;
    assert_refused(
        ModelFile::load(at("short")),
        Format,
        "short: the file is truncated",
    );
    Ok(())
}

#[test]
fn a_system_error_is_the_source_and_the_path_is_named_once() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("absent").join("model");
    for error in [
        ModelFile::load(&path).unwrap_err(),
        save(&path).unwrap_err(),
    ] {
        assert_eq!(error.to_string().matches("absent").count(), 1, "{error}");
        let source = std::error::Error::source(&error).and_then(|source| source.downcast_ref());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::NotFound));
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn permissions_are_the_usual_ones_or_the_old_ones() -> Outcome {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir()?;
    let (path, plain) = (folder.path().join("model"), folder.path().join("plain"));
    let mode = |path| fs::metadata(path).map(|file| file.permissions().mode() & 0o777);
    fs::write(&plain, "")?;
    save(&path)?;
    assert_eq!(mode(&path)?, mode(&plain)?);
    for old in [0o600, 0o666, 0o440] {
        fs::set_permissions(&path, fs::Permissions::from_mode(old))?;
        save(&path)?;
        assert_eq!(mode(&path)?, old);
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn links_are_followed() -> Outcome {
    use std::os::unix::fs::symlink;

    let folder = tempfile::tempdir()?;
    let at = |name| folder.path().join(name);
    fs::create_dir(at("store"))?;
    symlink("store/latest", at("link"))?;
    symlink("model", at("store/latest"))?;
    // First the link dangles, and then it does not.
    for _ in 0..2 {
        save(&at("link"))?;
        assert!(at("link").is_symlink() && at("store/latest").is_symlink());
        assert_eq!(fs::read(at("store/model"))?, SAVED);
        fs::write(at("store/model"), "old")?;
    }
    symlink("loop", at("loop"))?;
    assert_refused(save(&at("loop")), Io, "loop");
    Ok(())
}
