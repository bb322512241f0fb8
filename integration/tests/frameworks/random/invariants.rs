//! The invariants of every quantized model, in the framework of the module above.

use fastrand::Rng;
use quantlane::Activation;

use super::run::{SAMPLES, assert_same_bits, calibrate, calibrated, maps, output, values};
use super::{Net, Quantizer, build, from_host, load, save, to_host};
use crate::random::plan::{Float, Host, Layer, Op, Plan, sample};

fn plans() -> impl Iterator<Item = Plan> {
    let count = std::env::var("QUANTLANE_TEST_MODELS").map_or(150, |count| count.parse().unwrap());
    (0..count).map(Plan::random)
}

/// The model just before it is quantized. Its seed picks the layers that stay in float, and whether
/// that is said before calibration or after.
fn prepared(plan: &Plan, with_samples: bool) -> (Quantizer, Net) {
    let (mut quantizer, mut rng) = (Quantizer::new(), Rng::with_seed(plan.seed));
    let net = build(&mut quantizer, plan);
    let (share, before) = ([0, 0, 2, 5, 10][rng.usize(..5)], rng.bool());
    let kept = quantizer.names().filter(|_| rng.u8(..10) < share);
    let kept = Vec::from_iter(kept.map(str::to_owned));
    let keep = |quantizer: &mut Quantizer| {
        kept.iter()
            .for_each(|name| quantizer.keep_float(name).unwrap())
    };
    if before {
        keep(&mut quantizer);
    }
    if with_samples {
        calibrate(&mut quantizer, &net, plan);
    }
    keep(&mut quantizer);
    (quantizer, net)
}

fn quantized(plan: &Plan, with_samples: bool) -> (Quantizer, Net) {
    let (mut quantizer, net) = prepared(plan, with_samples);
    quantizer.quantize().unwrap();
    (quantizer, net)
}

/// For each step, the largest magnitude that it or any other call of its layers takes or gives.
fn peaks(plan: &Plan, runs: &[Vec<Host>]) -> Vec<f32> {
    let own = |i: usize| {
        let [a, b] = plan.steps[i][0].1;
        let all = runs
            .iter()
            .flat_map(|run| [a, b, i + 1].map(|i| run[i].peak()));
        all.fold(0.0, f32::max)
    };
    let layers = |i: usize| plan.steps[i][0].0.layers();
    let shared = |i: usize| {
        let related =
            |&j: &usize| i == j || layers(j).iter().any(|layer| layers(i).contains(layer));
        (0..plan.steps.len())
            .filter(related)
            .map(own)
            .fold(0.0, f32::max)
    };
    (0..plan.steps.len()).map(shared).collect()
}

/// Each step is held to the f32 model's answer for the operands that it really got, so that errors
/// do not add up and the bound stays tight. A range clips only towards what calibration saw, which
/// is the answer of the model with no calibration.
#[test]
fn every_value_follows_the_float_model() {
    for plan in plans() {
        let single = Plan {
            float: Float::F32,
            ..plan.clone()
        };
        let reference = build(&mut Quantizer::new(), &single);
        let peaks = peaks(
            &plan,
            &SAMPLES.map(|i| values(&reference, &single, sample(i))),
        );
        // Eight steps of a code: weights, input and output are each rounded.
        let share = if plan.float == Float::Bf16 {
            0.05
        } else {
            8.0 / 255.0
        };
        let nets = [false, true].map(|with_samples| quantized(&plan, with_samples).1);
        for (net, sample) in nets
            .iter()
            .flat_map(|net| SAMPLES.map(|i| (net, sample(i))))
        {
            let (found, seen) = (values(net, &plan, sample), values(&nets[0], &plan, sample));
            let codes = maps(net, &plan, sample).unwrap();
            for (i, &[(op, operands), _]) in plan.steps.iter().enumerate() {
                let [a, b] = operands.map(|j| from_host(&found[j], Float::F32, false));
                let exact = to_host(&reference.step(op, [&a, &b]).unwrap(), Float::F32);
                let drift = std::iter::zip(&found[operands[0]].values, &seen[operands[0]].values);
                let drift = drift.fold(0.0, |most, (a, b)| f32::max(most, (a - b).abs()));
                let step = codes[operands[0]].to_codes().map(|x| x.params().scale());
                let mut limit = share * peaks[i] + step.unwrap_or(drift);
                // A step of a query's code moves a score by up to its product with a key, and a weight by that share.
                if matches!(op, Op::Call(layer) if plan.layers[layer] == Layer::Attention) {
                    let [q, k] = operands.map(|j| {
                        found[j]
                            .values
                            .iter()
                            .fold(0.0, |most, x| x.abs().max(most))
                    });
                    limit += (q * k / 127.0).min(2.0) * q;
                }
                assert_eq!(found[i + 1].shape, exact.shape);
                for (at, (y, exact)) in found[i + 1].values.iter().zip(exact.values).enumerate() {
                    let clipped = if std::ptr::eq(net, &nets[0]) {
                        exact
                    } else {
                        seen[i + 1].values[at]
                    };
                    assert!(
                        (exact.min(clipped) - limit..=exact.max(clipped) + limit).contains(y),
                        "step {i} gives {y} for {exact}, beyond {limit}: {sample:?} of {plan:#?}"
                    );
                }
            }
        }
    }
}

#[test]
fn what_is_quantized_runs_on_the_branches_that_no_sample_took() {
    for (plan, with_samples) in plans().flat_map(|plan| [(plan.clone(), false), (plan, true)]) {
        let (_, net) = quantized(&plan, with_samples);
        for value in values(&net, &plan, sample(6)) {
            assert!(value.values.iter().all(|x| x.is_finite()), "{plan:#?}");
        }
    }
}

#[test]
fn the_reloaded_model_has_the_same_bits_and_saves_the_same_file() {
    for plan in plans() {
        let (quantizer, net) = quantized(&plan, plan.seed % 4 > 0);
        let (file, mut again) = (save(&quantizer, &net), Quantizer::new());
        let loaded =
            load(&mut again, &plan, &file).unwrap_or_else(|error| panic!("{error}\n{plan:#?}"));
        assert_same_bits(&loaded, &net, &plan);
        assert!(save(&again, &loaded) == file, "{plan:#?}");
    }
}

/// A layer of the same size that is not `layer`.
fn altered(layer: Layer) -> Option<Layer> {
    let other = |activation| match activation {
        Activation::None => Activation::Relu,
        _ => Activation::None,
    };
    Some(match layer {
        Layer::Fused([p, q]) => Layer::Fused([q, p]),
        Layer::Join(activation) => Layer::Join(other(activation)),
        Layer::Linear(activation, true) => Layer::Linear(other(activation), true),
        Layer::Linear(Activation::None, false) => Layer::Table,
        Layer::Linear(activation, false) => Layer::Linear(activation, true),
        Layer::Table => Layer::Linear(Activation::None, false),
        Layer::RmsNorm => Layer::Norm,
        Layer::Block {
            inputs,
            side,
            groups,
            norm,
            activation,
        } => Layer::Block {
            inputs,
            side,
            groups,
            norm,
            activation: other(activation),
        },
        _ => return None,
    })
}

#[test]
fn a_file_is_refused_by_another_model() {
    for plan in plans() {
        let (quantizer, net) = quantized(&plan, true);
        let file = save(&quantizer, &net);
        for (i, &layer) in plan.layers.iter().enumerate() {
            let Some(layer) = altered(layer) else {
                continue;
            };
            let mut other = plan.clone();
            other.layers[i] = layer;
            let refusal = load(&mut Quantizer::new(), &other, &file).err();
            let refusal =
                refusal.unwrap_or_else(|| panic!("layer {i} loads as {layer:?} from {plan:#?}"));
            assert!(
                refusal.to_string().contains(&format!("`layers.{i}`")),
                "{refusal}"
            );
        }
    }
}

#[test]
fn the_order_of_the_constructor_never_moves_a_weight() {
    for plan in plans() {
        let ((net, file), reversed) = (
            calibrated(&plan),
            Plan {
                reversed: true,
                ..plan.clone()
            },
        );
        let unnamed = plan
            .layers
            .iter()
            .filter(|&&layer| layer == Layer::Computed);
        match load(&mut Quantizer::new(), &reversed, &file) {
            Ok(loaded) => assert_same_bits(&loaded, &net, &plan),
            Err(refusal) => assert!(
                unnamed.count() > 1 && refusal.to_string().contains("`unnamed"),
                "{refusal}\n{plan:#?}"
            ),
        }
    }
}

#[test]
fn the_report_adds_up_to_the_file_and_names_each_float() {
    for plan in plans() {
        let (mut quantizer, net) = prepared(&plan, plan.seed % 4 > 0);
        let report = quantizer.report(&[1], |&number| output!(&net, &plan, number));
        let report = report.unwrap_or_else(|error| panic!("{error}\n{plan:#?}"));
        let before = values(&net, &plan, sample(1));
        quantizer.quantize().unwrap();
        let bytes = save(&quantizer, &net);
        assert_eq!(report.file_bytes, bytes.len(), "{report}\n{plan:#?}");

        let file = quantlane::ModelFile::from_bytes(&bytes).unwrap();
        let floats = file.names().filter(|name| !name.ends_with("epsilon"));
        let floats =
            floats.filter_map(|name| Some((name, 4 * file.tensor(name).ok()?.into_vec().len())));
        let mut named = Vec::from_iter(
            report
                .floats
                .iter()
                .map(|tensor| (&*tensor.name, tensor.bytes)),
        );
        named.sort();
        assert_eq!(
            named,
            Vec::from_iter(floats.filter(|&(_, bytes)| bytes > 0)),
            "{plan:#?}"
        );
        let header = 8 + usize::from_le_bytes(*bytes.first_chunk().unwrap());
        // Beside it are a scale and a zero point for each join, and an epsilon for each norm.
        assert!((header..=header + 5 * plan.layers.len()).contains(&report.header_bytes));

        let error =
            crate::whole::error(&values(&net, &plan, sample(1))[1].values, &before[1].values);
        assert!(
            before[1].peak() == 0.0 || (error - report.error).abs() < 1e-6,
            "{error}\n{report}"
        );
        assert!(
            !report.outside_time.is_zero() && report.outside_share() < 1.0,
            "{report}"
        );
        assert!(report.to_string().contains("% of the int8 time is outside"));
    }
}

#[test]
fn a_run_that_reaches_no_layer_is_an_error() {
    let (plan, mut quantizer) = (Plan::random(0), Quantizer::new());
    let (_net, other) = (
        build(&mut quantizer, &plan),
        build(&mut Quantizer::new(), &plan),
    );
    for refusal in [
        quantizer
            .calibrate([0], |number| output!(&other, &plan, number))
            .unwrap_err(),
        quantizer
            .report(&[0], |&number| output!(&other, &plan, number))
            .unwrap_err(),
    ] {
        assert!(
            refusal.to_string().contains("none of the layers ran"),
            "{refusal}"
        );
    }
}
