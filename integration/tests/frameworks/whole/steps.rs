//! What each step does, in the framework of the module above.

use std::sync::{Arc, Mutex};

use quantlane::{ErrorKind, Outliers, QParams, Recipe, Rounding, Step};

use super::{ModelFile, Net, Quantizer, answer, build, kind, load, to_file};
use crate::allocation::{live, peak};
use crate::child::alone;
use crate::whole::{NAMES, WIDTH, error};

macro_rules! assert_refused {
    ($result:expr, $kind:ident, $words:expr) => {{
        let refusal = $result.map(drop).expect_err($words);
        assert!(refusal.to_string().contains($words), "{refusal}");
        assert_eq!(kind(&refusal), ErrorKind::$kind, "{refusal}");
    }};
}

fn fresh() -> (Quantizer, Net) {
    let mut quantizer = Quantizer::new();
    let net = build(&mut quantizer, 100);
    (quantizer, net)
}

/// A calibrated and quantized model, after `prepare`, and its file.
fn quantized(prepare: impl FnOnce(&mut Quantizer)) -> (Net, ModelFile) {
    let (mut quantizer, net) = fresh();
    prepare(&mut quantizer);
    quantizer.calibrate(0..8, |seed| net.run(seed)).unwrap();
    quantizer.quantize().unwrap();
    let file = to_file(&quantizer, &net);
    (net, file)
}

fn reload(file: &ModelFile) -> Net {
    load(&mut Quantizer::new(), &file.to_bytes().unwrap(), 100).unwrap()
}

#[test]
fn only_quantizing_changes_the_answer() {
    let (mut quantizer, net) = fresh();
    let float = answer(&net, 1);
    assert!(quantizer.names().eq(NAMES));
    quantizer.calibrate(0..8, |seed| net.run(seed)).unwrap();
    quantizer.report(&[0], |&seed| net.run(seed)).unwrap();
    assert_eq!(answer(&net, 1), float);
    quantizer.fold_norms().unwrap();
    assert!(error(&answer(&net, 1), &float) < 1e-5);
    quantizer.quantize().unwrap();
    assert!((1e-3..0.05).contains(&error(&answer(&net, 1), &float)));
    assert_eq!(
        answer(&net, 1),
        answer(&quantized(|_| {}).0, 1),
        "folding first changes nothing"
    );
}

#[test]
fn calibration_keeps_the_blocks_in_u8() {
    let (mut quantizer, net) = fresh();
    let float = answer(&net, 1);
    quantizer.quantize().unwrap();
    assert!(!net.features(1).unwrap().is_quantized());
    assert!(error(&answer(&net, 1), &float) < 0.05);
    assert!(quantized(|_| {}).0.features(1).unwrap().is_quantized());
}

#[test]
fn samples_add_up_in_any_order() {
    let (mut quantizer, net) = fresh();
    quantizer
        .calibrate([7, 2, 4], |seed| net.run(seed))
        .unwrap();
    quantizer
        .calibrate([0, 6, 1, 5, 3], |seed| net.run(seed))
        .unwrap();
    quantizer.quantize().unwrap();
    assert!(
        to_file(&quantizer, &net).to_bytes().unwrap() == quantized(|_| {}).1.to_bytes().unwrap()
    );
}

#[test]
fn a_saved_model_gives_the_same_bits_whichever_layer_is_in_float() {
    let float = answer(&fresh().1, 1);
    for name in NAMES {
        let (net, file) = quantized(|quantizer| {
            quantizer.keep_float(name).unwrap();
        });
        let in_float = match name {
            "sum" => file.contains(name) && file.params(name).is_err(),
            _ => {
                file.contains(&format!("{name}.weight"))
                    && file.contains("norm.epsilon") != (name == "norm")
            }
        };
        assert!(in_float, "{name}: {file:?}");
        assert!(error(&answer(&net, 1), &float) < 0.05, "{name}");
        assert_eq!(answer(&reload(&file), 1), answer(&net, 1), "{name}");
    }
}

#[test]
fn attention_is_in_integers_unless_it_is_kept_and_the_file_says_which() {
    let (integer, float) = (
        quantized(|_| {}),
        quantized(|quantizer| quantizer.keep_float("attention").unwrap()),
    );
    assert!((1e-5..0.02).contains(&error(&answer(&integer.0, 1), &answer(&float.0, 1))));
    for ((net, file), is_integer) in [(integer, true), (float, false)] {
        assert_eq!(
            String::from_utf8_lossy(&file.to_bytes().unwrap()).contains("integer_attention"),
            is_integer
        );
        assert_eq!(answer(&reload(&file), 1), answer(&net, 1));
    }
}

#[test]
fn a_float_model_saves_and_is_quantized_later() {
    let (quantizer, net) = fresh();
    let mut later = Quantizer::new();
    let net = load(
        &mut later,
        &to_file(&quantizer, &net).to_bytes().unwrap(),
        100,
    )
    .unwrap();
    later.calibrate(0..8, |seed| net.run(seed)).unwrap();
    later.quantize().unwrap();
    assert!(to_file(&later, &net).to_bytes().unwrap() == quantized(|_| {}).1.to_bytes().unwrap());
}

#[test]
fn a_loaded_model_saves_the_same_file() {
    let (bytes, mut quantizer) = (quantized(|_| {}).1.to_bytes().unwrap(), Quantizer::new());
    let net = load(&mut quantizer, &bytes, 100).unwrap();
    assert!(to_file(&quantizer, &net).to_bytes().unwrap() == bytes);
    assert_refused!(
        quantizer.quantize(),
        Argument,
        "layer `stem` is quantized already"
    );
}

#[test]
fn recipes_reach_their_layers() {
    let (_, plain) = quantized(|_| {});
    let (_, file) = quantized(|quantizer| {
        quantizer
            .configure("s*", Recipe::new().with_headroom(2.0))
            .unwrap();
        quantizer
            .configure("mix", Recipe::new().with_rounding(Rounding::Nearest))
            .unwrap();
        quantizer
            .configure("up", Recipe::new().with_outliers(Outliers::Ignore))
            .unwrap();
        quantizer
            .configure("out", Recipe::new().with_outliers(Outliers::Rotate))
            .unwrap();
    });
    let stem = |file: &ModelFile| {
        file.conv2d("stem")
            .unwrap()
            .options()
            .output
            .unwrap()
            .scale()
    };
    assert_eq!(stem(&file), 2.0 * stem(&plain));
    let mix = |file: &ModelFile| file.conv2d("mix").unwrap().to_weights();
    assert_ne!(mix(&file), mix(&plain));
    let rotated =
        ["up", "out", "head"].map(|name| file.linear(name).unwrap().to_weights().is_rotated());
    assert_eq!(rotated, [false, true, true]);
    let header = String::from_utf8_lossy(&file.to_bytes().unwrap()).into_owned();
    assert!(header.contains("head.input_factors") && !header.contains("out.input_factors"));
}

#[test]
fn a_missing_stray_or_misshapen_entry_is_named() {
    let (_, whole) = quantized(|_| {});
    let open =
        |file: &ModelFile, inner| load(&mut Quantizer::new(), &file.to_bytes().unwrap(), inner);
    for (name, words) in [
        ("branch", "no layer `branch`"),
        ("sum", "no layer `sum`"),
        ("qkv", "no layer `qkv`"),
        ("norm.bias", "`norm.bias`"),
        ("offset", "no tensor `offset`"),
        ("plain.weight", "no tensor `plain.weight`"),
    ] {
        let mut file = whole.clone();
        assert!(file.remove(name));
        assert_refused!(open(&file, 100), Format, words);
    }
    assert_refused!(
        open(&whole, 96),
        Shape,
        "layer `up` has shape [100, 20] in the file, but [96, 20]"
    );
    let (_, float) = quantized(|quantizer| quantizer.keep_float("up").unwrap());
    assert_refused!(
        open(&float, 96),
        Shape,
        "tensor `up.weight` has shape [100, 20]"
    );

    let mut file = whole.clone();
    file.insert_text("notes", "a text is no stray").unwrap();
    open(&file, 100).unwrap();
    file.insert_params("extra", QParams::u8(1.0, 0).unwrap())
        .unwrap();
    assert_refused!(open(&file, 100), Format, "no place for the file's `extra`");
    load(
        &mut Quantizer::new().allow_unused(),
        &file.to_bytes().unwrap(),
        100,
    )
    .unwrap();
}

#[test]
fn a_refused_step_changes_nothing() {
    assert_refused!(Quantizer::new().quantize(), Argument, "no layers");
    let (mut quantizer, net) = fresh();
    let float = answer(&net, 1);
    assert_refused!(
        quantizer.keep_float("hea"),
        Argument,
        "no layer matches `hea`"
    );
    assert_refused!(
        quantizer.configure("*", Recipe::new().with_headroom(0.0)),
        Argument,
        "headroom"
    );
    assert_refused!(
        quantizer.calibrate(0..0, |seed| net.run(seed)),
        Argument,
        "no samples"
    );
    assert_refused!(
        quantizer.meet_budget(f64::NAN, &[0], |&seed| net.run(seed)),
        Argument,
        "budget"
    );
    let failing = |seed| {
        net.run(seed)
            .and_then(|_| ModelFile::new().params("x"))
            .and_then(|_| net.run(0))
    };
    assert_refused!(quantizer.calibrate(20..30, failing), Format, "no entry `x`");
    assert_eq!(answer(&net, 1), float);
    quantizer.quantize().unwrap();
    assert!(!net.features(1).unwrap().is_quantized());

    // The last layer is too deep for any kernel.
    let net = build(&mut quantizer, 33_000);
    let float = answer(&net, 1);
    assert_refused!(quantizer.quantize(), Shape, "layer `head`");
    assert_eq!(answer(&net, 1), float);
    quantizer.keep_float("head").unwrap();
    quantizer.quantize().unwrap();
}

#[test]
fn a_report_tells_what_quantizing_then_does() {
    let (mut quantizer, net) = fresh();
    let float = answer(&net, 1);
    quantizer.keep_float("mix").unwrap();
    let report = quantizer.report(&[1], |&seed| net.run(seed)).unwrap();
    let names = [
        "stem",
        "branch",
        "project",
        "mix",
        "qkv",
        "out",
        "up",
        "head",
        "attention",
    ];
    assert!(report.layers.iter().map(|row| &row.name).eq(names));
    for row in &report.layers {
        assert_eq!(row.kept_float, row.name == "mix");
        assert!(!row.float_time.is_zero() && !row.int8_time.is_zero());
        assert_eq!(row.int8_bytes == 0, row.name == "attention");
    }
    assert_eq!(report.layers[6].float_bytes, 4 * 100 * (WIDTH + 1));
    let table = report.to_string();
    assert_eq!(table.lines().count(), names.len() + report.floats.len() + 4);
    assert!(
        table
            .lines()
            .any(|line| line.starts_with("mix ") && line.ends_with("left in float"))
    );
    quantizer.quantize().unwrap();
    assert!((error(&answer(&net, 1), &float) - report.error).abs() < 1e-8);

    let (mut quantizer, net) = fresh();
    for name in NAMES
        .iter()
        .filter(|&&name| name != "up")
        .chain(&["attention"])
    {
        quantizer.keep_float(name).unwrap();
    }
    quantizer.quantize().unwrap();
    let alone = error(&answer(&net, 1), &float);
    assert!(
        (alone / report.layers[6].error - 1.0).abs() < 0.05,
        "{alone}\n{report}"
    );
}

#[test]
fn a_budget_leaves_the_worst_layers_in_float() {
    let (mut quantizer, net) = fresh();
    let float = answer(&net, 1);
    // Ranges a tenth as wide as they should be ruin one block.
    quantizer
        .configure("stem", Recipe::new().with_headroom(0.1))
        .unwrap();
    quantizer.calibrate(0..8, |seed| net.run(seed)).unwrap();
    let mut kept = |budget| {
        let report = quantizer
            .meet_budget(budget, &[1], |&seed| net.run(seed))
            .unwrap();
        assert!(report.error <= budget, "{report}");
        Vec::from_iter(
            report
                .layers
                .into_iter()
                .filter(|row| row.kept_float)
                .map(|row| row.name),
        )
    };
    assert_eq!(kept(10.0), [""; 0]);
    assert_eq!(kept(0.05), ["stem"]);
    assert!((2..8).contains(&kept(0.008).len()));
    quantizer.quantize().unwrap();
    assert!(error(&answer(&net, 1), &float) <= 0.008);
}

#[test]
fn each_long_step_counts_to_its_total() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let listener = seen.clone();
    let mut quantizer =
        Quantizer::new().on_progress(move |progress| listener.lock().unwrap().push(progress));
    let net = build(&mut quantizer, 100);
    quantizer.calibrate(0..3, |seed| net.run(seed)).unwrap();
    quantizer.report(&[0], |&seed| net.run(seed)).unwrap();
    quantizer.quantize().unwrap();
    let file = to_file(&quantizer, &net).to_bytes().unwrap();
    load(&mut quantizer, &file, 100).unwrap();

    let (seen, mut steps) = (seen.lock().unwrap(), Vec::new());
    for run in seen.chunk_by(|a, b| a.step == b.step && a.done < b.done) {
        let last = run[run.len() - 1];
        assert_eq!((run[0].done, Some(last.done)), (0, last.total), "{run:?}");
        steps.push(last.step);
    }
    use Step::{Calibrate, Load, Quantize, Report, Save};
    assert_eq!(
        steps,
        [Quantize, Calibrate, Quantize, Report, Quantize, Save, Load]
    );
}

#[test]
fn quantizing_peaks_at_both_models_and_leaves_the_int8_one() {
    alone(|| {
        // Starts the pools.
        quantized(|_| {});
        let (mut quantizer, start) = (Quantizer::new(), live());
        let net = build(&mut quantizer, 30_000);
        let float = quantizer.size_in_bytes();
        let ((), extra) = peak(|| quantizer.quantize().unwrap());
        let (int8, left) = (quantizer.size_in_bytes(), live() - start);
        assert!(left <= int8 + float / 20, "{left} left, for {int8}");
        // The largest layer's codes exist twice while it is packed.
        assert!(
            extra <= int8 + float / 2,
            "{extra} more than {float}, for {int8}"
        );
        drop(net);
    });
}
