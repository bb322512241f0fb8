//! The generate program, on a Llama that is sharded and in bf16.

use quantlane_example_pipelines::generate::{LlamaConfig, Tokens, calibration};
use quantlane_example_pipelines::hub::Source;
use serde_json::json;

use crate::suite::released::assert_prints_as_6d1ddeb;
use crate::suite::save::assert_keeps_others;
use crate::suite::{Sandbox, assert_close, assert_refuses, cases, fixtures, read};

pub const GENERATE: &str = env!("CARGO_BIN_EXE_candle-generate");
pub const PROMPT: [&str; 1] = ["the cat sat"];

fn sandbox() -> Sandbox {
    Sandbox::new(GENERATE, "llama")
}

fn prose() -> String {
    read(&fixtures::answers("llama")["prose"])
}

#[test]
fn writes_the_tokens_of_transformers() {
    for (sandbox, case) in cases(GENERATE, "llama") {
        let write = |flags| {
            sandbox.run(
                &format!("--model model --f32 --max-tokens 12 {flags}"),
                &PROMPT,
            )
        };
        let (chat, text) = (write("--json"), read::<String>(&case["text"]));
        assert_eq!(chat.field::<String>("input"), PROMPT);
        assert_eq!(
            chat.field::<Vec<u32>>("tokens"),
            [read::<Vec<u32>>(&case["chat"])]
        );
        assert_eq!(chat.field::<String>("text"), [&*text]);
        assert_eq!(write("").stdout, text + "\n");
        assert_eq!(
            write("--json --raw").field::<Vec<u32>>("tokens"),
            [read::<Vec<u32>>(&case["raw"])]
        );
    }
}

#[test]
fn gives_the_perplexity_of_transformers() {
    for (sandbox, case) in cases(GENERATE, "llama") {
        sandbox.write("prose", prose());
        for (flag, tolerance) in [("--f32", 1e-4), ("", 0.02)] {
            let outcome = sandbox.run(
                &format!("--model model --json --perplexity prose {flag}"),
                &[],
            );
            assert_eq!(
                outcome.field::<usize>("tokens"),
                [read::<usize>(&case["scored"])]
            );
            assert_close(
                &outcome.field("perplexity"),
                &[read(&case["perplexity"])],
                tolerance,
            );
        }
    }
}

#[test]
fn writes_the_same_tokens_anywhere() {
    let sandbox = sandbox();
    sandbox.write("prose", prose());
    sandbox.assert_reproducible("--max-tokens 20", &PROMPT);
    sandbox.assert_reproducible("--max-tokens 20 --temperature 1.5 --seed 3", &PROMPT);
    sandbox.assert_reproducible("--perplexity prose", &[]);
}

#[test]
fn the_model_of_6d1ddeb_writes_the_same_tokens() {
    assert_prints_as_6d1ddeb(GENERATE, "llama");
}

#[test]
fn another_program_s_file_needs_force() {
    assert_keeps_others(GENERATE, "llama", &["llama"]);
}

#[test]
fn a_tied_table_may_be_stored_under_either_name() {
    let (sandbox, case) = cases(GENERATE, "llama")
        .find(|(_, case)| case["name"] == "plain")
        .unwrap();
    let index = "model/model.safetensors.index.json";
    let whole: serde_json::Value = serde_json::from_slice(&sandbox.read(index)).unwrap();
    for absent in ["model.embed_tokens.weight", "lm_head.weight"] {
        let mut json = whole.clone();
        json["weight_map"]
            .as_object_mut()
            .unwrap()
            .remove(absent)
            .unwrap();
        sandbox.write(index, json.to_string());
        let outcome = sandbox.run("--model model --f32 --max-tokens 12 --json", &PROMPT);
        assert_eq!(
            outcome.field::<Vec<u32>>("tokens"),
            [read::<Vec<u32>>(&case["chat"])]
        );
    }
}

#[test]
fn a_cutoff_that_is_not_followed_stops_only_draws() {
    for key in ["typical_p", "epsilon_cutoff", "eta_cutoff", "top_h"] {
        let sandbox = Sandbox::edited(
            GENERATE,
            "llama",
            &json!({"generation_config.json": {key: 0.5}}),
        );
        let greedy = sandbox.run("--model model --save saved --max-tokens 2", &PROMPT);
        assert_eq!(greedy.status, Some(0), "{greedy:?}");
        for model in ["model", "saved"] {
            sandbox
                .run(&format!("--model {model} --temperature 1"), &PROMPT)
                .assert_fails_with(key);
        }
    }
}

#[test]
fn a_seed_matters_only_with_a_temperature() {
    let sandbox = sandbox();
    let write = |flags| {
        sandbox
            .run(
                &format!("--model model --json --max-tokens 20 {flags}"),
                &PROMPT,
            )
            .field::<Vec<u32>>("tokens")
    };
    assert_eq!(write("--seed 1"), write("--seed 2"));
    assert_ne!(
        write("--seed 1 --temperature 2"),
        write("--seed 2 --temperature 2")
    );
    assert_eq!(write("--temperature 1e-30"), write(""));
    for flags in [
        "--temperature -1",
        "--temperature nan",
        "--perplexity prose --seed 1",
    ] {
        assert_eq!(sandbox.run(flags, &[]).status, Some(2), "{flags}");
    }
}

#[test]
fn logits_do_not_depend_on_how_the_prompt_is_split() -> anyhow::Result<()> {
    let sandbox = sandbox();
    let source = Source::resolve(sandbox.path("model").to_str().unwrap())?;
    let config = LlamaConfig::fetch(&source)?;
    let mut model = candle_models::open::<candle_models::Llama>(
        config.read_checkpoint(&source.weights()?)?,
        &config,
    )?;
    model.quantize(&mut calibration(&source)?.into_iter())?;
    let ids = Vec::from_iter((0..80).map(|at| at * 7 % 30));
    let mut logits = |chunk: usize| {
        let parts = ids.chunks(chunk).enumerate().map(|(at, ids)| {
            model.run(&Tokens {
                ids: ids.into(),
                start: at * chunk,
                rows: ids.len(),
            })
        });
        anyhow::Ok(parts.collect::<Result<Vec<_>, _>>()?.concat())
    };
    let whole = logits(80)?;
    assert_eq!(whole.len(), 80 * config.vocab_size);
    for chunk in [1, 2, 13, 64] {
        assert!(logits(chunk)? == whole, "{chunk} at a time");
    }
    Ok(())
}

#[test]
fn scores_a_text_as_windows_saves_it() {
    let sandbox = sandbox();
    let score = |bytes: Vec<u8>| {
        sandbox.write("prose", bytes);
        sandbox.run("--model model --json --perplexity prose", &[])
    };
    let (expected, text) = (
        score(prose().into()),
        format!("\u{feff}{}", prose().replace('\n', "\r\n")),
    );
    assert_eq!(
        score(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        expected
    );
    assert_eq!(score(text.into()), expected);
    score(b"caf\xe9".into()).assert_fails_with("not text in UTF-8");
    // It is found before any of the long work.
    let late = [&vec![b'a'; 17 << 20][..], b"\xe9"].concat();
    score(late).assert_fails_with("not text in UTF-8");
    score(Vec::new()).assert_fails_with("has 0 tokens");
}

#[test]
fn keeps_within_the_context() {
    let sandbox = Sandbox::edited(
        GENERATE,
        "llama",
        &json!({"generation_config.json": {"eos_token_id": 29}}),
    );
    assert!(
        sandbox
            .run("--model model", &PROMPT)
            .stderr
            .contains("cut at the model's context of 80")
    );
    sandbox.write("model/model-00001-of-00002.safetensors", "");
    sandbox
        .run("--model model", &[&prose()])
        .assert_fails_with("context of 80");
}

#[test]
fn names_a_missing_shard() {
    let shard = "model-00002-of-00002.safetensors";
    Sandbox::edited(GENERATE, "llama", &json!({ shard: null }))
        .run("--model model", &PROMPT)
        .assert_fails_with(shard);
}

#[test]
fn needs_raw_where_there_is_no_template() {
    let sandbox = Sandbox::edited(GENERATE, "llama", &json!({"chat_template.jinja": null}));
    sandbox
        .run("--model model", &PROMPT)
        .assert_fails_with("--raw");
    assert_eq!(
        sandbox
            .run("--model model --raw --max-tokens 2", &PROMPT)
            .status,
        Some(0)
    );
}

#[test]
fn refuses_what_it_cannot_follow() {
    let config = json!({"hidden_act": "gelu", "sliding_window": 8, "layer_types": ["full_attention", "sliding_attention"], "partial_rotary_factor": 0.5, "num_key_value_heads": 3, "quantization_config": {"bits": 4}});
    assert_refuses(GENERATE, "llama", "config.json", config, &PROMPT);
    let generation = json!({"repetition_penalty": 1.1, "num_beams": 4, "suppress_tokens": [5]});
    assert_refuses(
        GENERATE,
        "llama",
        "generation_config.json",
        generation,
        &PROMPT,
    );
    for (edit, words) in [
        (json!({"model_type": "gpt2"}), "gpt2"),
        (json!({"rope_parameters": {"rope_type": "yarn"}}), "yarn"),
    ] {
        Sandbox::edited(GENERATE, "llama", &json!({"config.json": edit}))
            .run("--model model", &PROMPT)
            .assert_fails_with(words);
    }
}
