//! What holds for every quantized model, tested on seeded random ones.
//!
//! A [`Plan`](plan::Plan) describes a model, and each framework's module runs it. `run.rs` and the
//! tests are compiled in both, and use only what the two name alike.

mod burn;
mod candle;
mod plan;

use plan::{Float, Host, Layer, Op, Plan, sample};

/// Whether it pools a tensor that no block has had a part in. That is by the framework's own sums.
fn averages_in_the_framework(plan: &Plan, branch: usize) -> bool {
    let mut from_block = vec![false];
    plan.steps.iter().any(|steps| {
        let (op, [a, b]) = steps[branch];
        let layer = op.layers().first().map(|&i| plan.layers[i]);
        from_block.push(match (op, layer) {
            (_, Some(Layer::Block { .. })) => true,
            (_, Some(Layer::Join(_))) => from_block[a] || from_block[b],
            (Op::MaxPool | Op::AvgPool, _) => from_block[a],
            _ => false,
        });
        matches!(op, Op::AvgPool | Op::Squeeze) && !from_block[a]
    })
}

#[test]
fn both_frameworks_give_the_same_bits_from_each_others_files() {
    let portable = |plan: &Plan| {
        plan.float == Float::F32
            && !plan.layers.contains(&Layer::Computed)
            && !(0..2).any(|branch| averages_in_the_framework(plan, branch))
    };
    for plan in (0..300).map(Plan::random).filter(portable) {
        let bits = |values: Vec<Host>| Vec::from_iter(values.iter().map(Host::bits));
        let (candle, candle_file) = candle::run::calibrated(&plan);
        let (burn, burn_file) = burn::run::calibrated(&plan);
        let answers = [
            candle::run::values(&candle, &plan, sample(7)),
            burn::run::values(&burn, &plan, sample(7)),
            candle::run::reloaded_values(&plan, &burn_file, sample(7)),
            burn::run::reloaded_values(&plan, &candle_file, sample(7)),
        ]
        .map(bits);
        assert!(answers.iter().all(|bits| *bits == answers[0]), "{plan:#?}");
    }
}
