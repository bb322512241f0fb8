//! Takes a plan through the quantizer, in the framework of the module above.

use super::{FeatureMap, Net, Outcome, Quantizer, build, from_host, load, save, to_host};
use crate::random::plan::{Host, Plan, Sample, sample};

/// The numbers of the calibration samples.
pub const SAMPLES: [u64; 3] = [0, 1, 2];

/// The input, and the result of each step.
pub fn maps(net: &Net, plan: &Plan, sample: Sample) -> Outcome<Vec<FeatureMap>> {
    let mut maps = vec![from_host(
        &sample.image(),
        plan.float,
        sample.number % 2 == 1,
    )];
    for steps in &plan.steps {
        let (op, operands) = steps[usize::from(sample.rare)];
        maps.push(net.step(op, operands.map(|i| &maps[i]))?);
    }
    Ok(maps)
}

/// Runs the model, and gives a tensor that depends on its first layer.
macro_rules! output {
    ($net:expr, $plan:expr, $number:expr) => {
        super::run::maps($net, $plan, $crate::random::plan::sample($number))
            .and_then(|maps| maps[1].to_tensor())
    };
}
pub(crate) use output;

pub fn values(net: &Net, plan: &Plan, sample: Sample) -> Vec<Host> {
    let maps = maps(net, plan, sample).unwrap_or_else(|error| panic!("{error}\n{plan:#?}"));
    maps.iter().map(|map| to_host(map, plan.float)).collect()
}

pub fn calibrate(quantizer: &mut Quantizer, net: &Net, plan: &Plan) {
    let calibrated = quantizer.calibrate(SAMPLES, |number| output!(net, plan, number));
    calibrated.unwrap_or_else(|error| panic!("{error}\n{plan:#?}"));
}

/// The model with every layer quantized, and its file.
pub fn calibrated(plan: &Plan) -> (Net, Vec<u8>) {
    let mut quantizer = Quantizer::new();
    let net = build(&mut quantizer, plan);
    calibrate(&mut quantizer, &net, plan);
    quantizer.quantize().unwrap();
    let file = save(&quantizer, &net);
    (net, file)
}

pub fn reloaded_values(plan: &Plan, file: &[u8], sample: Sample) -> Vec<Host> {
    let net = load(&mut Quantizer::new(), plan, file);
    values(
        &net.unwrap_or_else(|error| panic!("{error}\n{plan:#?}")),
        plan,
        sample,
    )
}

/// On a calibration sample, and on one that takes the other branches.
#[track_caller]
pub fn assert_same_bits(found: &Net, expected: &Net, plan: &Plan) {
    for sample in [1, 6].map(sample) {
        let [found, expected] = [found, expected].map(|net| values(net, plan, sample));
        let differs = (0..found.len()).find(|&i| found[i].bits() != expected[i].bits());
        assert_eq!(
            differs, None,
            "that value differs, for {sample:?} of {plan:#?}"
        );
    }
}
