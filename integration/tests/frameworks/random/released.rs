//! What release 6d1ddeb saved of a model with every kind of layer, and the values that it gave.
//!
//! The files are never made anew.

use std::path::{Path, PathBuf};

use quantlane::Activation::{self, Gelu, HardSwish, Relu};

use super::run::{calibrate, values};
use super::{Net, Quantizer, build, from_host, load, save, to_host};
use crate::random::plan::{CHANNELS, Float, Layer, Op, Plan, WIDTH, sample};

/// The layers that were kept in float. The last steps run them, and no step reads those.
const IN_FLOAT: [&str; 2] = ["layers.19", "layers.20"];

/// The result of float attention, which the release summed in another order.
const ATTENDED: usize = 15;

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/released")
        .join(name)
}

pub fn plan() -> Plan {
    let block = |inputs, side, groups, activation| Layer::Block {
        inputs,
        side,
        groups,
        norm: side > 1,
        activation,
    };
    let layers = vec![
        block(CHANNELS, 3, 1, Relu),
        block(CHANNELS, 1, 1, Activation::None),
        Layer::Join(Relu),
        block(CHANNELS, 3, CHANNELS, HardSwish),
        Layer::Join(Activation::None),
        Layer::Join(Activation::None),
        Layer::Join(Activation::None),
        block(2 * CHANNELS, 1, 1, Activation::None),
        Layer::Conv2d,
        Layer::Conv1d,
        Layer::Norm,
        Layer::Fused([("p", WIDTH), ("q", WIDTH + 4)]),
        Layer::Attention,
        Layer::Linear(Gelu, true),
        Layer::Gate,
        Layer::RmsNorm,
        Layer::Table,
        Layer::Offset,
        block(CHANNELS, 1, 1, Activation::None),
        Layer::Linear(Activation::None, false),
        block(CHANNELS, 3, 1, Relu),
    ];
    let steps = [
        (Op::Call(0), [0, 0]),
        (Op::MaxPool, [1, 1]),
        (Op::BlockJoin(1, 2), [2, 2]),
        (Op::Call(3), [3, 3]),
        (Op::AvgPool, [4, 4]),
        (Op::Multiply(4), [4, 5]),
        (Op::Call(5), [6, 3]),
        (Op::Cat(6), [7, 1]),
        (Op::Call(7), [8, 8]),
        (Op::Call(8), [9, 9]),
        (Op::Call(9), [10, 10]),
        (Op::Call(10), [11, 11]),
        (Op::Part(11, 0), [12, 12]),
        (Op::Part(11, 1), [12, 12]),
        (Op::Call(12), [13, 14]),
        (Op::Residual(13), [15, 12]),
        (Op::Call(14), [16, 13]),
        (Op::Call(15), [17, 17]),
        (Op::Call(16), [18, 18]),
        (Op::Call(17), [19, 19]),
        (Op::Project(16), [20, 20]),
        (Op::Call(19), [21, 21]),
        (Op::Call(20), [21, 21]),
    ];
    let mut steps = steps.map(|step| [step; 2]);
    // A block that calibration missed meets a join that it did not.
    steps[2][1] = (Op::BlockJoin(18, 2), [2, 2]);
    Plan {
        seed: 6,
        float: Float::F32,
        layers,
        steps: steps.into(),
        reversed: false,
    }
}

pub fn quantized(plan: &Plan) -> (Net, Quantizer) {
    let mut quantizer = Quantizer::new();
    let net = build(&mut quantizer, plan);
    for name in IN_FLOAT {
        quantizer.keep_float(name).unwrap();
    }
    quantizer.fold_norms().unwrap();
    calibrate(&mut quantizer, &net, plan);
    quantizer.quantize().unwrap();
    (net, quantizer)
}

pub fn assert_released_bits(net: &Net) {
    let released = quantlane::ModelFile::load(path("6d1ddeb-values.safetensors")).unwrap();
    for number in [1, 7] {
        let (mut values, steps) = (values(net, &plan(), sample(number)), plan().steps);
        for i in 0..values.len() {
            let expected = released
                .tensor(&format!("{number}.{i}"))
                .unwrap()
                .into_vec();
            // From attention on, each step gets the release's operands, so that those last bits flip no code.
            if i > ATTENDED {
                let (op, operands) = steps[i - 1][0];
                let [a, b] = operands.map(|j| from_host(&values[j], Float::F32, false));
                values[i] = to_host(&net.step(op, [&a, &b]).unwrap(), Float::F32);
            }
            let found = &mut values[i];
            // The last bits of a layer in float are its framework's.
            let limit = match i {
                ATTENDED => 1e-6,
                _ if i + IN_FLOAT.len() > steps.len() => 1e-4,
                _ => 0.0,
            };
            let close = |(a, b): (&f32, &f32)| (a - b).abs() <= limit;
            assert_eq!(found.values.len(), expected.len());
            assert!(
                found.values.iter().zip(&expected).all(close),
                "value {i} of sample {number}"
            );
            found.values = expected;
        }
    }
}

#[test]
fn a_file_of_release_6d1ddeb_keeps_its_bits_also_once_saved_again() {
    let (file, mut quantizer) = (std::fs::read(path("6d1ddeb.safetensors")), Quantizer::new());
    let net = load(&mut quantizer, &plan(), &file.unwrap()).unwrap();
    assert_released_bits(&net);
    assert_released_bits(&load(&mut Quantizer::new(), &plan(), &save(&quantizer, &net)).unwrap());
}

#[test]
fn the_same_model_can_still_be_made() {
    let file = quantlane::ModelFile::load(path("6d1ddeb.safetensors")).unwrap();
    let (net, quantizer) = quantized(&plan());
    let today = quantlane::ModelFile::from_bytes(&save(&quantizer, &net)).unwrap();
    assert!(today.names().eq(file.names()));
}
