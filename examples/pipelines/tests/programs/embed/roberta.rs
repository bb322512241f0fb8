//! The embed program on RoBERTa and XLM-RoBERTa.

use serde_json::json;

use crate::EMBED;
use crate::suite::{Sandbox, assert_close, cases, read, texts};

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

#[test]
fn a_lone_text_of_another_type_is_refused_only_where_the_model_would_see_it() {
    let text = json!([{"Sequence": {"id": "A", "type_id": 1}}]);
    let post =
        json!({"type": "TemplateProcessing", "single": text, "pair": text, "special_tokens": {}});
    let run = |names: &[&str]| {
        let config =
            json!({"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": names});
        let edits =
            json!({"tokenizer.json": {"post_processor": post}, "tokenizer_config.json": config});
        Sandbox::edited(EMBED, "roberta", &edits).run("--model model --json", &["cat"])
    };
    assert_eq!(run(&["input_ids"]).field::<String>("input"), ["cat"]);
    run(&["input_ids", "token_type_ids"]).assert_fails_with("token_type_ids other than 0");
}
