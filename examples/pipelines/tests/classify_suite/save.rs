//! What `--save` may overwrite, and how a saved file is named in an error.

use std::fs;

use super::Sandbox;

#[test]
fn save_overwrites_only_a_saved_model_or_an_empty_file_unless_forced() {
    let sandbox = Sandbox::new();
    let read = |name: &str| fs::read(sandbox.path(name)).unwrap();
    fs::write(sandbox.path("notes.txt"), "cat").unwrap();
    for name in ["photos/0.png", "model/model.safetensors", "notes.txt"] {
        let before = read(name);
        // The default model is not cached, so this is refused before it is looked for.
        sandbox.run(&format!("--save {name}")).refused("--force");
        sandbox
            .classify(&format!("--save {name}"))
            .refused("--force");
        assert_eq!(read(name), before);
    }
    sandbox
        .run("--force --save photos")
        .refused("not a regular file");
    sandbox
        .run("--save none/saved")
        .refused("its folder does not exist");

    sandbox.run("--save none/").refused("it names a folder");

    fs::write(sandbox.path("saved"), "").unwrap();
    sandbox.classify("--save saved").quiet();
    let saved = read("saved");
    sandbox.run("--model saved --save saved").quiet();
    fs::write(sandbox.path("saved"), &saved[..saved.len() - 1]).unwrap();
    sandbox.classify("--save saved").quiet();
    sandbox.classify("--save notes.txt --force").quiet();
    assert!(read("saved") == saved && read("notes.txt") == saved);
}

#[test]
fn an_unusable_saved_file_is_named_once() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("half.bin"), "half a model").unwrap();
    for name in ["half.bin", "model/model.safetensors"] {
        let outcome = sandbox.run(&format!("--model {name}"));
        assert_eq!(outcome.stderr.matches(name).count(), 1, "{outcome:?}");
    }
}
