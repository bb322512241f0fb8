//! A timm config gives timm's answers, or is refused by name.

use serde_json::json;

use super::Sandbox;
use super::tiny::{Kind, Tiny};
use crate::suite::fixtures;

#[test]
fn a_model_that_timm_saved_gives_its_scores() {
    for case in fixtures::answers("resnet")["cases"].as_array().unwrap() {
        let sandbox = Sandbox::resnet();
        fixtures::write("resnet", &case["edits"], &sandbox.path("timm"));
        let outcome = sandbox.line("--model timm --f32 --json timm/photo.png");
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
        Sandbox::with_resnet(&model)
            .classify("photos")
            .assert_fails_with(key);
    }
}

#[test]
fn marks_and_the_place_of_the_names_change_nothing() {
    const LINE: &str = "--model model --f32 photos/0.png";
    let expected = Sandbox::resnet().line(LINE).quiet().stdout;
    let mut model = Tiny::new(Kind::Basic);
    model.config["pretrained_cfg"]["label_names"] = model.config["label_names"].take();
    for utf16 in [false, true] {
        let sandbox = Sandbox::with_resnet(&model);
        fixtures::mark(&sandbox.path("model"), utf16);
        assert_eq!(sandbox.line(LINE).quiet().stdout, expected);
    }
}

#[test]
fn a_bad_layer_is_named_with_its_file() {
    for layer in ["layer2.0.conv1", "fc"] {
        let mut model = Tiny::new(Kind::Basic);
        model.tensors.get_mut(&format!("{layer}.weight")).unwrap().1[3] = f32::NAN;
        let (sandbox, words) = (
            Sandbox::with_resnet(&model),
            format!("model.safetensors: {layer}"),
        );
        sandbox.classify("photos").assert_fails_with(&words);
        sandbox
            .line("--model model --f32 photos")
            .assert_fails_with(&words);
    }
}

#[test]
fn a_saved_layer_that_does_not_fit_is_named_with_its_file() {
    let sandbox = Sandbox::resnet();
    sandbox.classify("--save saved").quiet();
    fixtures::misplace(&sandbox.path("saved"), "layer2.1.conv1", "layer4.1.conv1");
    let outcome = sandbox.line("--model saved");
    assert!(outcome.stderr.contains("saved"), "{outcome:?}");
    outcome.assert_fails_with("layer `layer2.1.conv1` has shape");
}

#[test]
fn every_instruction_set_gives_the_same_output_and_file() {
    Sandbox::resnet().assert_reproducible_from("model --calibrate photos", "photos", &[]);
}
