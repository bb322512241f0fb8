//! The classify program on a vision transformer.

use std::fs;
use std::path::Path;

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::CLASSIFY;
use crate::suite::{Sandbox, assert_close, assert_refuses, cases, read};

const PHOTOS: [&str; 2] = ["model/photo.png", "model/tall.png"];

#[test]
fn gives_the_scores_of_transformers() {
    for (sandbox, case) in cases(CLASSIFY, "vit") {
        // Resizing rounds a few pixels the other way than Pillow does.
        for (flag, tolerances) in [("--f32", [1e-4, 5e-3]), ("", [0.05; 2])] {
            let outcome = sandbox.run(&format!("--model model --json {flag}"), &PHOTOS);
            let (classes, scores) = (
                outcome.field::<Vec<usize>>("classes"),
                outcome.field::<Vec<f64>>("scores"),
            );
            for (at, tolerance) in tolerances.into_iter().enumerate() {
                let all: Vec<f64> = read(&case["scores"][at]);
                assert_close(
                    &scores[at],
                    &Vec::from_iter(classes[at].iter().map(|&class| all[class])),
                    tolerance,
                );
            }
        }
    }
}

#[test]
fn gives_the_same_bits_anywhere_and_keeps_its_labels() {
    let sandbox = Sandbox::new(CLASSIFY, "vit");
    sandbox.assert_reproducible("", &PHOTOS);
    let table = sandbox.run("--model saved", &PHOTOS[..1]).stdout;
    assert!(table.lines().nth(1).unwrap().contains("eel"), "{table}");
    assert!(
        sandbox
            .run("--model model --compare", &PHOTOS)
            .stdout
            .contains("2 of 2")
    );
}

#[test]
fn a_saved_model_keeps_its_kind_of_score() {
    for (problem, best) in [
        ("multi_label_classification", "%  eel"),
        ("regression", "  2.0"),
    ] {
        let edits = json!({"config.json": {"problem_type": problem}});
        let sandbox = Sandbox::edited(CLASSIFY, "vit", &edits);
        let first = sandbox.run("--model model --save saved", &PHOTOS);
        assert!(
            first.stdout.lines().nth(1).unwrap().contains(best),
            "{first:?}"
        );
        assert_eq!(first.stdout.contains('%'), problem != "regression");
        assert_eq!(sandbox.run("--model saved", &PHOTOS), first);
    }
}

/// Cuts the tensors of the checkpoint at `path` whose names start with `prefix` to their first row.
fn keep_first_row(path: &Path, prefix: &str) {
    let bytes = fs::read(path).unwrap();
    let mut tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    for (_, tensor) in tensors
        .iter_mut()
        .filter(|(name, _)| name.starts_with(prefix))
    {
        let (mut shape, data) = (tensor.shape().to_vec(), tensor.data());
        let row = &data[..data.len() / std::mem::replace(&mut shape[0], 1)];
        *tensor = TensorView::new(tensor.dtype(), shape, row).unwrap();
    }
    fs::write(path, safetensors::serialize(tensors, None).unwrap()).unwrap();
}

/// A softmax would always say 100%.
#[test]
fn a_lone_class_gets_a_sigmoid() {
    let (_, case) = cases(CLASSIFY, "vit")
        .find(|(_, case)| case["name"] == "several labels")
        .unwrap();
    let edits = json!({"config.json": {"id2label": {"0": "ant"}, "label2id": null}});
    let sandbox = Sandbox::edited(CLASSIFY, "vit", &edits);
    keep_first_row(&sandbox.path("model/model.safetensors"), "classifier.");
    let outcome = sandbox.run("--model model --json --f32", &PHOTOS[..1]);
    let scores = outcome.field::<Vec<f64>>("scores");
    assert_close(&scores[0], &[read(&case["scores"][0][0])], 1e-4);
}

#[test]
fn refuses_what_it_cannot_follow() {
    let config = json!({"hidden_act": "relu", "num_channels": 1, "architectures": ["ViTForMaskedImageModeling"], "patch_size": 0, "problem_type": "ranking"});
    assert_refuses(CLASSIFY, "vit", "config.json", config, &[]);
    let processor = json!({"size": 20, "resample": 1, "do_center_crop": true});
    assert_refuses(CLASSIFY, "vit", "preprocessor_config.json", processor, &[]);
}
