//! What the tests and the benchmark both run. The code in the documentation's pages is its doctests.

#[cfg(feature = "compare")]
pub mod compare;
pub mod inverted_residual;
pub mod pairs;
pub mod stock;

/// The outcome of a call in either framework.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Seeded values from `-range` to `range`.
pub fn noise(shape: &[usize], range: f32, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..shape.iter().product())
        .map(|_| (2.0 * rng.f32() - 1.0) * range)
        .collect()
}

/// Standard normal values, by the Box-Muller transform.
pub fn gaussian(rng: &mut fastrand::Rng, len: usize) -> Vec<f32> {
    let value = |_| {
        let radius = (-2.0 * (1.0 - rng.f32()).ln()).sqrt();
        radius * (std::f32::consts::TAU * rng.f32()).cos()
    };
    (0..len).map(value).collect()
}

/// Seeded values that spread as far as [`noise`]'s, but in a bell, as trained weights do.
pub fn weights(shape: &[usize], range: f32, seed: u64) -> Vec<f32> {
    let values = gaussian(&mut fastrand::Rng::with_seed(seed), shape.iter().product());
    Vec::from_iter(values.iter().map(|value| value * range / 3f32.sqrt()))
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/accuracy.md")]
#[doc = include_str!("../../docs/layers.md")]
struct Manual;
