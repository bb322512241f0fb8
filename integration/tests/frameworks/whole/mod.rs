//! A model that is written once, through each step of a `Quantizer`.
//!
//! Each framework's module writes the same model from the same weights. `steps.rs` is compiled in
//! both, and uses only what they name alike.

mod burn;
mod burn_faults;
mod burn_habits;
mod candle;
mod candle_faults;
mod candle_habits;
mod llama_block;
mod mobile_block;

use std::hash::{DefaultHasher, Hash, Hasher};

const IMAGE: [usize; 4] = [1, 3, 10, 10];
const WIDTH: usize = 20;

/// The layers, in order.
const NAMES: [&str; 10] = [
    "stem", "branch", "sum", "project", "mix", "norm", "qkv", "out", "up", "head",
];

/// The checkpoint's tensor `name`, in PyTorch's layout.
fn weights(name: &str, shape: &[usize]) -> Vec<f32> {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let mut rng = fastrand::Rng::with_seed(hasher.finish());
    let depth = shape[1..].iter().product::<usize>() as f32;
    let value = |_| match shape {
        [_] if name.ends_with("weight") || name.ends_with("var") => 0.5 + rng.f32(),
        [_] => 0.4 * rng.f32() - 0.2,
        _ => (rng.f32() - 0.5) * 3.5 / depth.sqrt(),
    };
    (0..shape.iter().product()).map(value).collect()
}

fn image(seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..IMAGE.iter().product())
        .map(|_| 4.0 * rng.f32() - 2.0)
        .collect()
}

pub fn error(y: &[f32], exact: &[f32]) -> f64 {
    assert_eq!(y.len(), exact.len());
    let change: f64 = y
        .iter()
        .zip(exact)
        .map(|(y, exact)| f64::from(y - exact).powi(2))
        .sum();
    (change
        / exact
            .iter()
            .map(|&exact| f64::from(exact).powi(2))
            .sum::<f64>())
    .sqrt()
}

#[test]
fn both_frameworks_write_the_same_file_and_give_the_same_bits() {
    macro_rules! saved {
        ($framework:ident, $calibrate:expr, $pattern:expr) => {{
            let mut quantizer = $framework::Quantizer::new();
            let net = $framework::build(&mut quantizer, 100);
            $pattern.map(|pattern| quantizer.keep_float(pattern).unwrap());
            if $calibrate {
                quantizer.calibrate(0..4, |seed| net.run(seed)).unwrap();
            }
            quantizer.quantize().unwrap();
            (
                $framework::to_file(&quantizer, &net).to_bytes().unwrap(),
                $framework::answer(&net, 9),
            )
        }};
    }
    for calibrate in [false, true] {
        let (file, answer) = saved!(candle, calibrate, None);
        assert!(saved!(burn, calibrate, None) == (file.clone(), answer.clone()));
        let in_burn = burn::load(&mut Default::default(), &file, 100).unwrap();
        assert_eq!(burn::answer(&in_burn, 9), answer);
    }
    // A layer in float is the framework's own, and so are its last bits.
    for pattern in ["*", "stem", "qkv", "mix", "norm", "up"] {
        let (file, answer) = saved!(burn, false, Some(pattern));
        assert!(saved!(candle, false, Some(pattern)).0 == file, "{pattern}");
        let in_candle = candle::load(&mut Default::default(), &file, 100).unwrap();
        let limit = if pattern == "*" { 1e-5 } else { 0.02 };
        assert!(
            error(&candle::answer(&in_candle, 9), &answer) < limit,
            "{pattern}"
        );
    }
}
