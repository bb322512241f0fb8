//! The classify program on a vision transformer.

use serde_json::json;

use super::{Sandbox, assert_close, assert_refuses, cases, read};
use crate::CLASSIFY;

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
fn refuses_what_it_cannot_follow() {
    let config = json!({"hidden_act": "relu", "num_channels": 1, "architectures": ["ViTForMaskedImageModeling"], "patch_size": 0});
    assert_refuses(CLASSIFY, "vit", "config.json", config, &[]);
    let processor = json!({"size": 20, "resample": 1, "do_center_crop": true});
    assert_refuses(CLASSIFY, "vit", "preprocessor_config.json", processor, &[]);
}
