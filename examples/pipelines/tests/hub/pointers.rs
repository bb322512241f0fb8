//! Git LFS pointers in place of a model's files.

use std::fs;

use quantlane_example_pipelines::hub::Source;
use tempfile::TempDir;

#[test]
fn a_pointer_is_called_one() {
    let folder = TempDir::new().unwrap();
    let name = "model.safetensors";
    let path = folder.path().join(name);
    let hash = "0".repeat(64);
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{hash}\nsize 9\n");
    fs::write(&path, pointer).unwrap();

    let source = Source::Folder(folder.path().into());
    for error in [
        source.file(name).unwrap_err(),
        source.optional_file(name).unwrap_err(),
        Source::resolve(path.to_str().unwrap()).unwrap_err(),
    ] {
        let message = error.to_string();
        assert!(message.contains("model.safetensors is a Git LFS pointer"));
    }

    for contents in ["", "version"] {
        fs::write(&path, contents).unwrap();
        assert_eq!(source.file(name).unwrap(), path);
    }
}
