//! What `--save` may overwrite, and how a saved file is named in an error.

use std::fs;

use super::Sandbox;

#[test]
fn save_overwrites_only_a_saved_model_or_an_empty_file_unless_forced() {
    let sandbox = Sandbox::new();
    let path = |name: &str| sandbox.path().join(name);
    let read = |name: &str| fs::read(path(name)).unwrap();
    fs::write(path("corpus.txt"), "the cat sat\na dog ran\n").unwrap();
    // A model file with no entries, as another program might save.
    let manifest = r#"{"__metadata__":{"quantlane":"{\"version\":1,\"entries\":{}}"}}"#;
    let length = (manifest.len() as u64).to_le_bytes();
    fs::write(path("other"), [&length, manifest.as_bytes()].concat()).unwrap();
    for name in ["corpus.txt", "model/model.safetensors", "other"] {
        let before = read(name);
        // The second is not cached, so this is refused before it is looked for.
        for model in ["model", "owner/name"] {
            sandbox
                .embed(model, &["--save", name])
                .assert_fails_with("--force");
        }
        assert_eq!(read(name), before);
    }

    fs::write(path("saved"), "").unwrap();
    for model in ["model", "model", "saved"] {
        sandbox.embed(model, &["--save", "saved"]).quiet();
    }
    sandbox
        .embed("model", &["--save", "corpus.txt", "--force"])
        .quiet();
    assert!(read("corpus.txt") == read("saved"));
}

#[test]
fn an_unusable_saved_file_is_named_once() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path().join("half.bin"), "half a model").unwrap();
    for name in ["half.bin", "model/model.safetensors"] {
        let outcome = sandbox.embed(name, &[]);
        assert_eq!(outcome.stderr.matches(name).count(), 1, "{outcome:?}");
    }
}
