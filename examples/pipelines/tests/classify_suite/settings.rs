//! A timm config gives timm's answers, or is refused by name.

#[path = "../fixtures/mod.rs"]
mod fixtures;

use std::fs;
use std::process::Command;

use quantlane_candle::Isa;
use serde_json::json;

use super::Sandbox;
use super::tiny::{Kind, Tiny};

#[test]
fn a_model_that_timm_saved_gives_its_scores() {
    for case in fixtures::answers("resnet")["cases"].as_array().unwrap() {
        let sandbox = Sandbox::new();
        fixtures::write("resnet", &case["edits"], &sandbox.path("timm"));
        let outcome = sandbox.run("--model timm --f32 --json timm/photo.png");
        let answer = outcome.quiet().answers().remove(0);
        assert_eq!(answer.classes.len(), 5);
        for (&class, score) in answer.classes.iter().zip(&answer.scores) {
            let expected = case["scores"][class].as_f64().unwrap();
            assert!((score - expected).abs() < 1e-5, "{answer:?}, not {case}");
        }
    }
}

#[test]
fn another_network_is_refused_by_name() {
    for (place, key, value) in [
        (None, "global_pool", json!("max")),
        (Some("pretrained_cfg"), "global_pool", json!("avgmax")),
        (Some("pretrained_cfg"), "label_offset", json!(1)),
        (Some("pretrained_cfg"), "custom_load", json!(true)),
        (Some("model_args"), "global_pool", json!("max")),
        (Some("model_args"), "global_pool", json!("")),
        (Some("model_args"), "output_stride", json!(8)),
        (Some("model_args"), "act_layer", json!("silu")),
        (Some("model_args"), "norm_layer", json!("groupnorm")),
        (Some("model_args"), "aa_layer", json!("blur")),
        (Some("model_args"), "avg_down", json!(true)),
        (
            Some("model_args"),
            "block_args",
            json!({ "attn_layer": "se" }),
        ),
    ] {
        let mut model = Tiny::new(Kind::Basic);
        match place {
            Some(place) => model.config[place][key] = value,
            None => model.config[key] = value,
        }
        Sandbox::with(&model).classify("photos").refused(key);
    }
}

#[test]
fn marks_and_the_place_of_the_names_change_nothing() {
    const LINE: &str = "--model model --f32 photos/0.png";
    let expected = Sandbox::new().run(LINE).quiet().stdout;
    let mut model = Tiny::new(Kind::Basic);
    model.config["pretrained_cfg"]["label_names"] = model.config["label_names"].take();
    for utf16 in [false, true] {
        let sandbox = Sandbox::with(&model);
        fixtures::mark(&sandbox.path("model"), utf16);
        assert_eq!(sandbox.run(LINE).quiet().stdout, expected);
    }
}

#[test]
fn a_bad_layer_is_named_with_its_file() {
    for layer in ["layer2.0.conv1", "fc"] {
        let mut model = Tiny::new(Kind::Basic);
        model.tensors.get_mut(&format!("{layer}.weight")).unwrap().1[3] = f32::NAN;
        let (sandbox, words) = (Sandbox::with(&model), format!("model.safetensors: {layer}"));
        sandbox.classify("photos").refused(&words);
        sandbox.run("--model model --f32 photos").refused(&words);
    }
}

#[test]
fn a_saved_layer_that_does_not_fit_is_named_with_its_file() {
    let sandbox = Sandbox::new();
    sandbox.classify("--save saved").quiet();
    fixtures::misplace(&sandbox.path("saved"), "layer2.1.conv1", "layer4.1.conv1");
    let outcome = sandbox.run("--model saved");
    assert!(outcome.stderr.contains("saved"), "{outcome:?}");
    outcome.refused("layer `layer2.1.conv1` has shape");
}

#[test]
fn every_instruction_set_gives_the_same_output_and_file() {
    let sandbox = Sandbox::new();
    let run = |isa: Isa| {
        let saved = sandbox.path(&format!("saved-{isa}"));
        let output = Command::new(crate::PROGRAM)
            .args("--model model --calibrate photos --json photos --save".split(' '))
            .arg(&saved)
            .current_dir(sandbox.path("."))
            .env("HF_HUB_OFFLINE", "1")
            .env("QUANTLANE_ISA", isa.to_string())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        (output.stdout, fs::read(saved).unwrap())
    };
    let portable = run(Isa::Portable);
    for isa in Isa::available().skip(1) {
        assert!(run(isa) == portable, "{isa}");
    }
}
