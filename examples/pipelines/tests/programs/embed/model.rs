//! The models' answers, saved files, and models that cannot be used.

use std::fs;

use serde_json::json;

use super::tiny::{MAX_SEQ_LENGTH, Tiny, WORDS};
use super::{Sandbox, TEXTS, assert_close, dot};

#[test]
fn both_precisions_match_the_reference() {
    let (tiny, sandbox) = (Tiny::new(), Sandbox::bert());
    for (flags, tolerance) in [(&["--f32"][..], 1e-5), (&[], 1e-2)] {
        let outcome = sandbox.embed("model", flags).quiet();
        assert_eq!(outcome.inputs(), TEXTS);
        for (text, embedding) in TEXTS.iter().zip(outcome.embeddings()) {
            assert_close(&embedding, &tiny.reference(text), tolerance);
        }
    }
}

#[test]
fn an_embedding_has_the_same_bits_alone_and_in_any_batch() {
    let sandbox = Sandbox::bert();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = |length| {
        (0..length)
            .map(|_| rng.choice(WORDS).unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let texts: Vec<_> = (0..=MAX_SEQ_LENGTH - 2).map(&mut text).collect();
    let embed = |chosen: &[usize]| {
        let args: Vec<_> = chosen
            .iter()
            .map(|&i| &*texts[i])
            .chain(["--json"])
            .collect();
        sandbox.run("--model model", &args).quiet().embeddings()
    };
    let alone: Vec<_> = (0..texts.len()).flat_map(|i| embed(&[i])).collect();
    // The largest count fills several batches.
    for count in [2, 3, 17, 300] {
        let chosen: Vec<_> = (0..count).map(|_| rng.usize(..texts.len())).collect();
        let expected: Vec<_> = chosen.iter().map(|&i| alone[i].clone()).collect();
        assert_eq!(embed(&chosen), expected);
    }
}

#[test]
fn a_query_ranks_the_texts() {
    let sandbox = Sandbox::bert();
    let outcome = sandbox.embed("model", &["--query", TEXTS[3]]).quiet();
    let embeddings = outcome.embeddings();
    let similarities: Vec<_> = embeddings.iter().map(|e| dot(e, &embeddings[3])).collect();
    assert_close(&outcome.field("similarity"), &similarities, 1e-6);

    let mut expected: Vec<_> = similarities.into_iter().zip(TEXTS).collect();
    expected.sort_by(|a, b| b.0.total_cmp(&a.0));
    let expected = expected[..3]
        .iter()
        .map(|(similarity, text)| format!("{similarity:7.4}  {text}\n"));
    let ranked = sandbox
        .run(
            "--model model",
            &[&["--query", TEXTS[3], "--top", "3"][..], &TEXTS].concat(),
        )
        .quiet();
    let heading = format!("Closest to {:?} (3 of 4):\n", TEXTS[3]);
    assert_eq!(ranked.stdout, heading + &expected.collect::<String>());
}

#[test]
fn with_no_text_the_samples_are_ranked() {
    let stdout = Sandbox::bert().run("--model model", &[]).quiet().stdout;
    assert!(
        stdout.starts_with("Closest to") && stdout.lines().count() == 6,
        "{stdout}"
    );
}

#[test]
fn compare_reports_agreement_and_keeps_json_clean() {
    let sandbox = Sandbox::bert();
    let (int8, float) = (
        sandbox.embed("model", &[]),
        sandbox.embed("model", &["--f32"]),
    );
    assert_ne!(int8.stdout, float.stdout);
    let pairs = int8.embeddings().into_iter().zip(float.embeddings());
    let lowest = pairs.map(|(a, b)| dot(&a, &b)).fold(1.0, f64::min);

    let compared = sandbox.embed("model", &["--compare"]);
    assert_eq!((compared.status, compared.stdout), (Some(0), int8.stdout));
    let plain = sandbox
        .run("--model model", &[&["--compare"][..], &TEXTS].concat())
        .quiet();
    for words in [&format!("lowest {lowest:.4} of 4"), "\ntime ", "\nweights "] {
        assert!(compared.stderr.contains(words), "{}", compared.stderr);
        assert!(plain.stdout.contains(words), "{}", plain.stdout);
    }
}

#[test]
fn a_saved_file_stands_alone_and_gives_the_same_output() {
    let (sandbox, long) = (Sandbox::bert(), "cat ".repeat(20));
    let first = sandbox.embed("model", &["--save", "saved", &long]);
    assert_eq!(first.embeddings().len(), 5);
    fs::remove_dir_all(sandbox.path("model")).unwrap();
    assert_eq!(sandbox.embed("saved", &[&long]), first);

    for flag in ["--f32", "--compare"] {
        sandbox
            .embed("saved", &[flag])
            .assert_fails_with(&format!("{flag} needs f32 weights"));
    }
}

#[test]
fn a_checkpoint_with_a_head_and_old_names_loads() {
    let mut old = Tiny::new();
    let rename = |name: String| {
        name.replace("Norm.weight", "Norm.gamma")
            .replace("Norm.bias", "Norm.beta")
    };
    old.tensors = old
        .tensors
        .into_iter()
        .map(|(name, tensor)| (format!("bert.{}", rename(name)), tensor))
        .collect();
    assert_eq!(
        Sandbox::with_bert(&old).embed("model", &[]).quiet(),
        Sandbox::bert().embed("model", &[])
    );
}

#[test]
fn an_unusable_config_gets_one_line() {
    for (key, value, words) in [
        ("model_type", json!("resnet"), "architecture is resnet"),
        ("hidden_act", json!("relu"), "hidden_act is \"relu\""),
        (
            "position_embedding_type",
            json!("relative_key"),
            "relative_key",
        ),
        ("num_attention_heads", json!(0), "0 heads"),
        ("num_hidden_layers", json!(3), "encoder.layer.2"),
        ("vocab_size", json!(99), "word_embeddings"),
    ] {
        let mut tiny = Tiny::new();
        tiny.json.get_mut("config.json").unwrap()[key] = value;
        Sandbox::with_bert(&tiny)
            .embed("model", &[])
            .assert_fails_with(words);
    }
}

#[test]
fn damaged_files_get_one_line() {
    let mut tiny = Tiny::new();
    tiny.json.get_mut("tokenizer.json").unwrap()["model"]["vocab"]["cat"] = json!(500);
    Sandbox::with_bert(&tiny)
        .embed("model", &[])
        .assert_fails_with("token 500");

    let mut tiny = Tiny::new();
    tiny.tensors
        .get_mut("encoder.layer.1.output.dense.bias")
        .unwrap()
        .1[0] = f32::NAN;
    for flags in [&[][..], &["--f32"]] {
        Sandbox::with_bert(&tiny)
            .embed("model", flags)
            .assert_fails_with("model.safetensors: encoder.layer.1.output.dense.bias has a weight");
    }

    let sandbox = Sandbox::bert();
    let weights = "model/model.safetensors";
    sandbox
        .embed(weights, &[])
        .assert_fails_with(&format!("cannot use {weights}"));
    sandbox.write(weights, "half a download");
    sandbox
        .embed("model", &[])
        .assert_fails_with("cannot use model");
    fs::remove_file(sandbox.path(weights)).unwrap();
    sandbox
        .embed("model", &[])
        .assert_fails_with("model has no model.safetensors");
}
