//! The rerank program.

use serde_json::json;

use super::{Sandbox, assert_close, assert_refuses, cases, read, texts};
use crate::{EMBED, RERANK};

const ARGUMENTS: [&str; 5] = ["--query", "the dog", "the cat sat", "a dog ran", "mat"];

#[test]
fn gives_the_logits_of_transformers() {
    let (query, texts) = texts();
    let arguments = Vec::from_iter(
        ["--query", &query]
            .into_iter()
            .chain(texts.iter().map(String::as_str)),
    );
    for (sandbox, case) in cases(RERANK, "reranker").chain(cases(RERANK, "roberta")) {
        for (flag, tolerance) in [("--f32", 1e-4), ("", 0.05)] {
            let outcome = sandbox.run(&format!("--model model --json {flag}"), &arguments);
            assert_eq!(outcome.field::<String>("input"), texts);
            assert_close(
                &outcome.field("score"),
                &read::<Vec<f64>>(&case["scores"]),
                tolerance,
            );
            assert!(outcome.stderr.contains("cut to the model's"), "{outcome:?}");
        }
    }
}

#[test]
fn gives_the_same_bits_anywhere_and_in_any_batch() {
    let sandbox = Sandbox::new(RERANK, "reranker");
    sandbox.assert_reproducible("", &ARGUMENTS);
    let scores = |arguments| {
        sandbox
            .run("--model saved --json", arguments)
            .field::<f64>("score")
    };
    assert_eq!(scores(&ARGUMENTS)[..1], scores(&ARGUMENTS[..3]));
}

#[test]
fn a_saved_model_keeps_to_its_inputs() {
    let edits =
        json!({"tokenizer_config.json": {"model_input_names": ["input_ids", "attention_mask"]}});
    let sandbox = Sandbox::edited(RERANK, "reranker", &edits);
    let first = sandbox.run("--model model --json --save saved", &ARGUMENTS);
    assert_eq!(first.field::<f64>("score").len(), 3);
    assert_eq!(sandbox.run("--model saved --json", &ARGUMENTS), first);
}

#[test]
fn absent_settings_have_the_defaults_of_transformers() {
    let edits = json!({"config.json": {"layer_norm_eps": null, "type_vocab_size": null, "hidden_act": null}});
    for (program, model) in [(RERANK, "reranker"), (EMBED, "sentence")] {
        let run =
            |edits| Sandbox::edited(program, model, edits).run("--model model --json", &ARGUMENTS);
        let stated = json!({"config.json": {"layer_norm_eps": 1e-12}});
        let expected = run(&stated);
        assert_eq!(expected.field::<String>("input").len(), 3);
        assert_eq!(run(&edits), expected);
    }
}

#[test]
fn prints_the_best_texts_first() {
    let sandbox = Sandbox::new(RERANK, "reranker");
    let scores = sandbox
        .run("--model model --json", &ARGUMENTS)
        .field::<f64>("score");
    let mut ranked = Vec::from_iter(scores.into_iter().zip(&ARGUMENTS[2..]));
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let table = sandbox.run("--model model --top 2", &ARGUMENTS).stdout;
    assert_eq!(table.lines().count(), 3, "{table}");
    for (line, (_, text)) in table.lines().skip(1).zip(ranked) {
        assert!(line.ends_with(text), "{table}");
    }
    assert!(
        sandbox
            .run("--model model --compare", &ARGUMENTS)
            .stdout
            .contains("on average")
    );
}

#[test]
fn reads_a_file_as_windows_saves_it() {
    let sandbox = Sandbox::new(RERANK, "reranker");
    let text = format!("\u{feff}{}\r\n\r\n", ARGUMENTS[2..].join("\r\n"));
    let expected = sandbox.run("--model model --json", &ARGUMENTS);
    for bytes in [
        text.clone().into_bytes(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        sandbox.write("texts", bytes);
        assert_eq!(
            sandbox.run("--model model --json --file texts", &ARGUMENTS[..2]),
            expected
        );
    }
}

#[test]
fn refuses_what_it_cannot_follow() {
    let config = json!({"hidden_act": "relu", "is_decoder": true, "position_embedding_type": "relative_key"});
    assert_refuses(RERANK, "reranker", "config.json", config, &ARGUMENTS);
    let labels = json!({"config.json": {"id2label": {"0": "no", "1": "yes"}}});
    Sandbox::edited(RERANK, "reranker", &labels)
        .run("--model model", &[])
        .assert_fails_with("2 labels");
    assert_eq!(
        Sandbox::new(RERANK, "reranker")
            .run("--model model", &["no query"])
            .status,
        Some(2)
    );
}

#[test]
fn keeps_apart_from_another_program_s_file() {
    let (embedder, sandbox) = (
        Sandbox::new(EMBED, "roberta"),
        Sandbox::new(RERANK, "roberta"),
    );
    assert_eq!(
        embedder.run("--model model --save saved", &["cat"]).status,
        Some(0)
    );
    sandbox.write("saved", embedder.read("saved"));
    sandbox
        .run("--model saved", &[])
        .assert_fails_with("not a reranker");
    sandbox
        .run("--model model --save saved", &[])
        .assert_fails_with("--force");
    assert!(sandbox.read("saved") == embedder.read("saved"));
}
