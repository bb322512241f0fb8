//! The embed program on RoBERTa and XLM-RoBERTa.

use super::{Sandbox, assert_close, cases, read, texts};
use crate::EMBED;

#[test]
fn gives_the_embeddings_of_transformers() {
    let (_, texts) = texts();
    let texts = Vec::from_iter(texts.iter().map(String::as_str));
    for (sandbox, case) in cases(EMBED, "roberta") {
        let expected = read::<Vec<Vec<f64>>>(&case["embeddings"]).concat();
        for (flag, tolerance) in [("--f32", 1e-4), ("", 0.03)] {
            let outcome = sandbox.run(&format!("--model model --json {flag}"), &texts);
            assert_close(
                &outcome.field::<Vec<f64>>("embedding").concat(),
                &expected,
                tolerance,
            );
        }
    }
}

#[test]
fn gives_the_same_bits_anywhere() {
    Sandbox::new(EMBED, "roberta").assert_reproducible("", &["the cat sat", "a <pad> dog"]);
}
