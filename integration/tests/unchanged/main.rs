//! Models that nobody rewrites: Burn's through the compiler, and candle's on the stand-in for candle-nn.

mod burn_operations;
mod edited;
mod fusions;
mod random;
mod refusals;
mod released;
mod stand_in;
mod steps;

use burn::tensor::Tensor;

fn values<const D: usize>(x: &Tensor<D>) -> Vec<f32> {
    x.to_data().iter().collect()
}

/// The length of the difference, as a share of that of `exact`.
fn error(y: &[f32], exact: &[f32]) -> f32 {
    assert_eq!(y.len(), exact.len());
    let change: f32 = y
        .iter()
        .zip(exact)
        .map(|(y, exact)| (y - exact).powi(2))
        .sum();
    (change
        / exact
            .iter()
            .map(|exact| exact * exact)
            .sum::<f32>()
            .max(f32::MIN_POSITIVE))
    .sqrt()
}

#[track_caller]
fn assert_near<const D: usize>(y: &Tensor<D>, exact: &Tensor<D>, limit: f32) {
    assert_eq!(y.dims(), exact.dims());
    let error = error(&values(y), &values(exact));
    assert!(error <= limit, "the error is {error}, over {limit}");
}
