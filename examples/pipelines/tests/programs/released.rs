//! Models that earlier releases saved from the fixtures give the answers that those gave: 1e06e1a's
//! in `released`, and 6d1ddeb's in `released-6d1ddeb`. Neither the files nor the answers may ever be
//! made anew.

use serde_json::{Value, json};

use super::{Sandbox, assert_close, fixtures, read};
use crate::{CLASSIFY, EMBED, RERANK};

/// `program` must print what 6d1ddeb printed from its saved `model`, also once it has saved that
/// over itself.
pub fn assert_prints_as_6d1ddeb(program: &'static str, model: &str) {
    let sandbox = Sandbox::new(program, "released-6d1ddeb");
    fixtures::write("resnet", &json!({}), &sandbox.path(""));
    let runs: Vec<Value> = read(&fixtures::answers("released-6d1ddeb")[model]);
    assert!(!runs.is_empty());
    let file = format!("model/{model}.safetensors");
    for save in [String::new(), format!("--save {file}"), String::new()] {
        for run in &runs {
            let arguments: Vec<String> = read(&run["arguments"]);
            let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
            let now = sandbox.run(&format!("--model {file} --json {save}"), &arguments);
            assert_eq!(
                Value::Array(now.records()),
                run["printed"],
                "{model}: {now:?}"
            );
        }
    }
}

#[test]
fn the_models_of_6d1ddeb_give_the_same_bits() {
    for (program, model) in [
        (CLASSIFY, "resnet"),
        (CLASSIFY, "vit"),
        (EMBED, "sentence"),
        (RERANK, "reranker"),
    ] {
        assert_prints_as_6d1ddeb(program, model);
    }
}

#[test]
fn a_resnet_gives_the_same_bits() {
    let (sandbox, then) = (
        Sandbox::new(CLASSIFY, "released"),
        fixtures::answers("released"),
    );
    fixtures::write("resnet", &json!({}), &sandbox.path("source"));
    let now = sandbox.run(
        "--model model/resnet.safetensors --json source/photo.png",
        &[],
    );
    for field in ["classes", "scores"] {
        assert_eq!(
            now.field::<Vec<f32>>(field),
            [read::<Vec<f32>>(&then[field])]
        );
    }
}

/// That release pooled in the framework's own order, so the last bits differ.
#[test]
fn a_sentence_model_gives_the_same_embeddings() {
    let (sandbox, then) = (
        Sandbox::new(EMBED, "released"),
        fixtures::answers("released"),
    );
    let texts: [String; 2] = read(&then["texts"]);
    let now = sandbox.run(
        "--model model/sentence.safetensors --json",
        &texts.each_ref().map(String::as_str),
    );
    assert_close(
        &now.field::<Vec<f64>>("embedding").concat(),
        &read::<Vec<Vec<f64>>>(&then["embeddings"]).concat(),
        1e-6,
    );
}
