//! Models that release 1e06e1a saved, from the `resnet` and `sentence` fixtures, give the answers
//! that it gave. Neither the files nor the answers may ever be made anew.

use serde_json::json;

use super::{Sandbox, assert_close, fixtures, read};
use crate::{CLASSIFY, EMBED};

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
