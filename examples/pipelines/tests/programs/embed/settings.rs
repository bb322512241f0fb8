//! A model's settings are followed as sentence-transformers follows them, or refused by name.

use std::fs;

use quantlane::ModelFile;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Outcome, Sandbox, assert_close};
use crate::suite::fixtures;

const POOLING: &str = "1_Pooling/config.json";
const DENSE: &str = "2_Dense/config.json";
const SENTENCE: &str = "sentence_bert_config.json";
const MODEL: &str = "config_sentence_transformers.json";
const TOKENIZER: &str = "tokenizer_config.json";

#[derive(Deserialize)]
struct Answers {
    texts: Vec<String>,
    query: String,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    edits: Value,
    embeddings: Vec<Vec<f64>>,
    similarities: Vec<f64>,
}

impl Answers {
    fn load() -> Self {
        Self::deserialize(fixtures::answers("sentence")).unwrap()
    }

    /// Runs `model` on the texts, of which the last is cut with a warning.
    #[track_caller]
    fn run(&self, sandbox: &Sandbox, model: &str, args: &[&str]) -> Outcome {
        let mut command = sandbox.command(&format!("--json --model {model}"));
        let outcome = Outcome::of(command.args(args).args(&self.texts));
        assert_eq!(outcome.status, Some(0), "{outcome:?}");
        outcome
    }
}

fn edited(edits: &Value) -> Sandbox {
    Sandbox::edited(crate::EMBED, "sentence", edits)
}

/// A `modules.json` with a module of `class` in `path` after the pooling.
fn ending_in(class: &str, path: &str) -> Value {
    json!([
        { "path": "", "type": "sentence_transformers.models.Transformer" },
        { "path": "1_Pooling", "type": "sentence_transformers.models.Pooling" },
        { "path": path, "type": class },
    ])
}

fn dense() -> Value {
    ending_in("sentence_transformers.models.Dense", "2_Dense")
}

#[test]
fn each_setting_gives_what_sentence_transformers_gives_and_is_saved() {
    let answers = Answers::load();
    for case in &answers.cases {
        println!("{}", case.name);
        let (sandbox, query) = (edited(&case.edits), ["--query", &answers.query]);
        let float = answers.run(&sandbox, "model", &["--f32"]);
        assert_close(
            &float.embeddings().concat(),
            &case.embeddings.concat(),
            1e-5,
        );
        let float = answers.run(&sandbox, "model", &["--f32", query[0], query[1]]);
        assert_close(&float.field("similarity"), &case.similarities, 1e-5);

        let int8 = answers.run(&sandbox, "model", &["--save", "saved"]);
        assert_close(&int8.embeddings().concat(), &case.embeddings.concat(), 2e-2);
        let ranked = answers.run(&sandbox, "model", &["--compare", query[0], query[1]]);
        assert_close(&ranked.field("similarity"), &case.similarities, 2e-2);

        fs::remove_dir_all(sandbox.path("model")).unwrap();
        assert_eq!(answers.run(&sandbox, "saved", &[]), int8);
        assert_eq!(answers.run(&sandbox, "saved", &query).stdout, ranked.stdout);
    }
}

#[test]
fn every_instruction_set_gives_the_same_output_and_file() {
    let edits = json!({ "modules.json": dense(), POOLING: { "pooling_mode": "max" } });
    for sandbox in [Sandbox::bert(), edited(&edits)] {
        sandbox.assert_reproducible("--query cat", &super::TEXTS);
    }
}

#[test]
fn a_pooling_file_holds_without_a_list_of_modules() {
    let cls = json!({ "pooling_mode": "cls" });
    assert_eq!(
        edited(&json!({ POOLING: cls, "modules.json": null }))
            .embed("model", &[])
            .quiet(),
        edited(&json!({ POOLING: cls })).embed("model", &[])
    );
}

#[test]
fn byte_order_marks_change_nothing() {
    for utf16 in [false, true] {
        let sandbox = edited(&json!({ "modules.json": dense() }));
        let expected = sandbox.embed("model", &[]).quiet();
        fixtures::mark(&sandbox.path("model"), utf16);
        assert_eq!(sandbox.embed("model", &["--save", "saved"]), expected);
        assert_eq!(sandbox.embed("saved", &[]), expected);
    }
}

/// A reader that knows no settings goes by `config.json`, and pools by the mean.
#[test]
fn only_a_file_with_no_settings_passes_for_a_plain_bert() {
    for (edits, plain) in [
        (json!({}), true),
        (
            json!({ TOKENIZER: { "model_max_length": 9, "do_lower_case": false } }),
            true,
        ),
        (
            json!({ MODEL: { "prompts": { "query": "find: " } } }),
            false,
        ),
        (json!({ POOLING: { "pooling_mode": "cls" } }), false),
        (json!({ "modules.json": dense() }), false),
    ] {
        let sandbox = edited(&edits);
        sandbox.embed("model", &["--save", "saved"]).quiet();
        let file = ModelFile::load(sandbox.path("saved")).unwrap();
        let config: Value = serde_json::from_str(file.text("config.json").unwrap()).unwrap();
        assert_eq!(config["model_type"] == "bert", plain, "{edits}");
    }
}

#[test]
fn other_keys_are_refused_by_name() {
    for (file, key, value) in [
        ("config.json", "is_decoder", json!(true)),
        ("config.json", "is_causal", json!(true)),
        ("config.json", "add_cross_attention", json!(true)),
        ("config.json", "pruned_heads", json!({ "0": [1] })),
        ("config.json", "quantization_config", json!({ "bits": 4 })),
        (
            "config.json",
            "auto_map",
            json!({ "AutoModel": "own.Model" }),
        ),
        (
            "config.json",
            "transformers_weights",
            json!("other.safetensors"),
        ),
        (SENTENCE, "transformer_task", json!("fill-mask")),
        (SENTENCE, "module_output_name", json!("sentence_embedding")),
        (
            SENTENCE,
            "modality_config",
            json!({ "text": { "method_output_name": "pooler_output" } }),
        ),
        (SENTENCE, "tokenizer_args", json!({ "model_max_length": 4 })),
        (
            SENTENCE,
            "processing_kwargs",
            json!({ "text": { "max_length": 4 } }),
        ),
        (SENTENCE, "query_length", json!(4)),
        (SENTENCE, "max_seq_length", json!("long")),
        (POOLING, "pooling_mode", json!("median")),
        (POOLING, "pooling_mode", json!([])),
        (POOLING, "pooling_mode_median_tokens", json!(true)),
        (
            DENSE,
            "activation_function",
            json!("torch.nn.modules.activation.GELU"),
        ),
        (DENSE, "use_residual", json!(true)),
        (DENSE, "module_input_name", json!("token_embeddings")),
        (MODEL, "model_type", json!("SparseEncoder")),
        (MODEL, "default_prompt_name", json!("missing")),
        (MODEL, "truncate_dim", json!(0)),
        (TOKENIZER, "tokenizer_class", json!("BertJapaneseTokenizer")),
        (TOKENIZER, "truncation_side", json!("middle")),
        (TOKENIZER, "chat_template", json!("{{ messages }}")),
        (TOKENIZER, "add_eos_token", json!(true)),
        (TOKENIZER, "cls_token", json!("[MASK]")),
        (TOKENIZER, "extra_special_tokens", json!(["[Q]"])),
        (
            "special_tokens_map.json",
            "sep_token",
            json!({ "content": "[MASK]" }),
        ),
        ("added_tokens.json", "[Q]", json!(21)),
    ] {
        let sandbox = edited(&json!({ "modules.json": dense(), file: { key: value } }));
        sandbox.embed("model", &[]).assert_fails_with(key);
    }
}

#[test]
fn other_models_are_refused_by_name() {
    let list = |class, path| json!({ "modules.json": ending_in(class, path) });
    let scorer = json!({ "architectures": ["BertForSequenceClassification"] });
    for (edits, words) in [
        (
            json!({ "config.json": scorer, "modules.json": null }),
            "it is a cross-encoder",
        ),
        (
            json!({ MODEL: { "model_type": "CrossEncoder" } }),
            "it is a cross-encoder",
        ),
        (
            json!({ "adapter_config.json": { "r": 8 } }),
            "adapter_config.json",
        ),
        (json!({ "modules.json": [dense()[0]] }), "no Pooling"),
        (json!({ POOLING: null }), POOLING),
        (
            list("sentence_transformers.models.LayerNorm", "2_LayerNorm"),
            "LayerNorm",
        ),
        (list("own.Dense", "2_Dense"), "own.Dense"),
        (
            list("sentence_transformers.models.Dense", "../model"),
            "not a folder inside",
        ),
        (
            list("sentence_transformers.models.Dense", "4_Dense"),
            "the layer 4_Dense",
        ),
        (
            json!({ "modules.json": dense(), DENSE: { "out_features": 3 } }),
            "2_Dense/model.safetensors: linear.weight",
        ),
        (
            json!({ POOLING: { "include_prompt": false }, MODEL: { "prompts": { "query": "a" } } }),
            "include_prompt",
        ),
    ] {
        edited(&edits).embed("model", &[]).assert_fails_with(words);
    }
}

#[test]
fn ranking_needs_a_similarity_that_agrees_with_the_cosine() {
    let (dot, query) = (json!({ "similarity_fn_name": "dot" }), ["--query", "cat"]);
    edited(&json!({ MODEL: dot }))
        .embed("model", &query)
        .quiet();

    let sandbox = edited(&json!({ MODEL: dot, "modules.json": dense() }));
    sandbox.embed("model", &["--save", "saved"]).quiet();
    for model in ["model", "saved"] {
        sandbox
            .embed(model, &query)
            .assert_fails_with("similarity_fn_name");
    }
}

#[test]
fn a_saved_layer_that_does_not_fit_is_named_with_its_file() {
    for (name, other, words) in [
        ("words", "positions", "tensor `words`"),
        (
            "layers.1.qkv",
            "layers.1.intermediate",
            "layer `layers.1.qkv`",
        ),
        ("layers.0.output", "layers.0.qkv", "layer `layers.0.output`"),
    ] {
        let sandbox = Sandbox::bert();
        sandbox.embed("model", &["--save", "saved"]).quiet();
        fixtures::misplace(&sandbox.path("saved"), name, other);
        sandbox
            .embed("saved", &[])
            .assert_fails_with(&format!("cannot use saved: Quantizer: {words}"));
    }
}
