//! What random checks of the products, convolutions and layers would seldom or never meet.

mod cases;
mod extremes;
mod footprint;
mod refusals;
mod rounding;

use fastrand::Rng;
use quantlane::QWeights;

use crate::check::weights::Kind;

/// Weights like a trained layer's.
fn gaussian(shape: &[usize]) -> QWeights {
    let codes = Kind::Gaussian.weights(
        &mut Rng::with_seed(1),
        shape[0],
        shape[1..].iter().product(),
    );
    QWeights::new(codes, shape, &[0.01], None).unwrap()
}
