//! The models' answers, saved files, and models that cannot be used.

use std::fs;

use serde_json::json;

use super::tiny::{Kind, MEAN, NAMES, STD, Tiny};
use super::{Outcome, PHOTOS, Sandbox, photo};

/// Holds the answers for a sandbox's photos against the plain loops, as a share of each score.
#[track_caller]
fn assert_near_reference(outcome: Outcome, model: &Tiny, tolerance: f64) {
    let answers = outcome.quiet().answers();
    assert_eq!(answers.len(), PHOTOS as usize);
    for (seed, answer) in (0..).zip(answers) {
        let photo = photo(seed);
        let channel = |c: usize| {
            let values = photo.pixels().map(|pixel| f32::from(pixel[c]) / 255.0);
            values
                .map(|value| f64::from((value - MEAN[c]) / STD[c]))
                .collect()
        };
        let expected = model.probabilities(&(0..3).map(channel).collect());
        let mut sorted = expected.clone();
        sorted.sort_by(|a, b| b.total_cmp(a));
        assert_eq!((answer.classes.len(), answer.scores.len()), (5, 5));
        for (rank, (&class, score)) in answer.classes.iter().zip(&answer.scores).enumerate() {
            let near = |to: f64| (score / to - 1.0).abs() < tolerance;
            assert!(
                near(expected[class]) && near(sorted[rank]),
                "{answer:?}, not {expected:?}"
            );
        }
    }
}

#[test]
fn both_precisions_match_plain_loops() {
    for kind in [Kind::Basic, Kind::Bottleneck] {
        let model = Tiny::new(kind);
        let sandbox = Sandbox::with_resnet(&model);
        assert_near_reference(
            sandbox.line("--model model --f32 --json photos"),
            &model,
            1e-5,
        );
        assert_near_reference(sandbox.classify("photos"), &model, 0.04);
    }
}

#[test]
fn a_saved_file_stands_alone_and_answers_the_same() {
    let sandbox = Sandbox::resnet();
    let text = sandbox.line("--model model --save saved").quiet().stdout;
    let json = sandbox.line("--model model --json photos").quiet().stdout;
    assert_ne!(
        sandbox.classify("photos").quiet().stdout,
        json,
        "--calibrate does nothing"
    );
    fs::remove_dir_all(sandbox.path("model")).unwrap();
    assert_eq!(sandbox.line("--model saved").quiet().stdout, text);
    assert_eq!(
        sandbox.line("--model saved --json photos").quiet().stdout,
        json
    );

    let answer = sandbox
        .line("--model saved --json")
        .quiet()
        .answers()
        .remove(0);
    let rows = answer.classes.iter().zip(&answer.scores);
    let rows = rows.map(|(&class, score)| format!("{:7.2}%  {}\n", score * 100.0, NAMES[class]));
    assert_eq!(text, format!("cat.jpg\n{}", rows.collect::<String>()));

    sandbox
        .line("--model saved --f32")
        .assert_fails_with("needs f32 weights");
    sandbox
        .line("--model saved --calibrate photos")
        .assert_fails_with("calibrated already");
    let bytes = sandbox.read("saved");
    sandbox.write("saved", &bytes[..bytes.len() / 2]);
    sandbox
        .line("--model saved")
        .assert_fails_with("not a ResNet or a ViT written by --save");
}

#[test]
fn compare_keeps_its_summary_out_of_the_json() {
    let sandbox = Sandbox::resnet();
    let both = sandbox.classify("--compare photos");
    assert_eq!(both.stdout, sandbox.classify("photos").quiet().stdout);
    let float = sandbox.line("--model model --f32 --json photos").answers();
    let pairs = both.answers().into_iter().zip(float);
    let agreed = pairs.filter(|(a, b)| a.classes[0] == b.classes[0]).count();
    for part in [
        &format!("for {agreed} of {PHOTOS} "),
        "times as fast",
        "of the size",
    ] {
        assert!(both.stderr.contains(part), "{both:?}");
    }
}

#[test]
fn names_come_from_either_kind_of_config_or_are_numbers() {
    let mut model = Tiny::new(Kind::Basic);
    let run = |model: &Tiny| Sandbox::with_resnet(model).line("--model model --f32 photos/0.png");
    let named = run(&model).quiet().stdout;

    model.config["label_names"].take();
    model.config["id2label"] = (0..)
        .zip(NAMES)
        .map(|(i, name)| (i.to_string(), name))
        .collect();
    assert_eq!(run(&model).quiet().stdout, named);

    model.config["id2label"].take();
    let numbered = (0..).zip(NAMES).fold(named, |text, (i, name)| {
        text.replace(name, &format!("class {i}"))
    });
    // ImageNet's names would have to be downloaded.
    for (classes, cause) in [(NAMES.len(), "label_names"), (1000, "microsoft/resnet-50")] {
        model.config["num_classes"] = json!(classes);
        let outcome = run(&model);
        assert_eq!((outcome.status, &outcome.stdout), (Some(0), &numbered));
        assert!(outcome.stderr.starts_with("warning: ") && outcome.stderr.contains(cause));
    }
}

#[test]
fn a_wrong_model_gets_one_line() {
    type Damage = fn(&mut Tiny);
    let cases: [(Damage, &str); 10] = [
        (
            |m| m.config["pretrained_cfg"]["crop_pct"] = json!("n/a"),
            "pretrained_cfg: crop_pct",
        ),
        (
            |m| m.config = json!({"model_type": "bert"}),
            "describes \"bert\"",
        ),
        (
            |m| m.config["architecture"] = json!("resnetblur50"),
            "not a plain ResNet",
        ),
        (
            |m| m.config["pretrained_cfg"]["crop_pct"] = json!(0),
            "crop_pct",
        ),
        (
            |m| m.config["pretrained_cfg"]["input_size"] = json!([3, 0, 0]),
            "input_size",
        ),
        (
            |m| m.config["pretrained_cfg"]["crop_mode"] = json!("squash"),
            "squash",
        ),
        (
            |m| drop(m.tensors.remove("layer3.0.bn2.bias")),
            "layer3.0.bn2.bias",
        ),
        (
            |m| m.add("layer1.0.se.fc1.weight", &[2, 8], 0.0, 1.0),
            "layer1.0.se.fc1.weight",
        ),
        (
            |m| m.add("layer2.1.conv1.weight", &[12, 5, 3, 3], 0.0, 1.0),
            "[12, 5, 3, 3]",
        ),
        (|m| m.add("bn1.running_var", &[8], -1.0, 0.0), "not finite"),
    ];
    for (damage, cause) in cases {
        let mut model = Tiny::new(Kind::Basic);
        damage(&mut model);
        let sandbox = Sandbox::with_resnet(&model);
        sandbox.classify("photos").assert_fails_with(cause);
        sandbox
            .line("--model model --f32 photos")
            .assert_fails_with(cause);
    }
    let sandbox = Sandbox::resnet();
    sandbox
        .line("")
        .assert_fails_with("timm/resnet18.a1_in1k is not cached");
    sandbox
        .line("--model photos")
        .assert_fails_with("has no config.json");
    sandbox
        .line("--model model/model.safetensors")
        .assert_fails_with("not a ResNet or a ViT written by --save");
}
