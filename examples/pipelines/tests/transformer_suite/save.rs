//! No program's `--save` overwrites what another has saved.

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
        std::fs::write(sandbox.path("saved"), &file).unwrap();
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
