//! What `--save` may overwrite, and how a saved file is named in an error.

use super::Sandbox;
use crate::{CLASSIFY, EMBED, RERANK};

/// `program`, saving its fixture `model`, must leave every saved model but its `own` as it is.
pub fn assert_keeps_others(program: &'static str, model: &str, own: &[&str]) {
    let (sandbox, saved) = (
        Sandbox::new(program, model),
        Sandbox::new(program, "released-6d1ddeb"),
    );
    let kinds = ["resnet", "vit", "sentence", "reranker", "llama"];
    let models = kinds.iter().filter(|kind| !own.contains(kind));
    let files = models.map(|kind| saved.read(&format!("model/{kind}.safetensors")));
    let five_ops = include_bytes!("../../../support/program_tests/released.safetensors");
    for file in files.chain([five_ops.to_vec()]) {
        sandbox.write("saved", &file);
        sandbox
            .run("--model model --save saved", &[])
            .assert_fails_with("--force");
        assert!(sandbox.read("saved") == file);
    }
}

#[test]
fn another_program_s_file_needs_force() {
    assert_keeps_others(CLASSIFY, "vit", &["resnet", "vit"]);
    assert_keeps_others(EMBED, "sentence", &["sentence"]);
    assert_keeps_others(RERANK, "reranker", &["reranker"]);
}

#[test]
fn save_overwrites_only_a_saved_model_or_an_empty_file_unless_forced() {
    for (sandbox, model) in [
        (Sandbox::resnet(), "model --calibrate photos"),
        (Sandbox::bert(), "model"),
    ] {
        let save =
            |model: &str, to: &str| sandbox.run(&format!("--model {model} --save {to}"), &[]);
        sandbox.write("notes.txt", "the cat sat");
        sandbox.write("photo.png", include_bytes!("../fixtures/resnet/photo.png"));
        // A model file with no entries, as another program might save.
        sandbox.write("other", quantlane::ModelFile::new().to_bytes().unwrap());
        for name in ["notes.txt", "photo.png", "model/model.safetensors", "other"] {
            let before = sandbox.read(name);
            // The second is not cached, so this is refused before it is looked for.
            for model in [model, "owner/name"] {
                save(model, name).assert_fails_with("--force");
            }
            assert_eq!(sandbox.read(name), before);
        }
        save("owner/name", "model --force").assert_fails_with("not a regular file");
        save("owner/name", "none/saved").assert_fails_with("its folder does not exist");
        save("owner/name", "none/").assert_fails_with("it names a folder");

        sandbox.write("saved", "");
        for model in [model, model, "saved"] {
            save(model, "saved").quiet();
        }
        let saved = sandbox.read("saved");
        sandbox.write("saved", &saved[..saved.len() - 1]);
        save(model, "saved").quiet();
        save(model, "notes.txt --force").quiet();
        assert!(sandbox.read("saved") == saved && sandbox.read("notes.txt") == saved);
    }
}

#[test]
fn an_unusable_saved_file_is_named_once() {
    for sandbox in [Sandbox::resnet(), Sandbox::bert()] {
        sandbox.write("half.bin", "half a model");
        for name in ["half.bin", "model/model.safetensors"] {
            let outcome = sandbox.run("--model", &[name]);
            assert_eq!(outcome.stderr.matches(name).count(), 1, "{outcome:?}");
        }
    }
}
