//! What the tests and the benchmark both run. The code in the documentation's pages is its doctests.

pub mod inverted_residual;
pub mod pairs;

/// The outcome of a call in either framework.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Seeded values from `-range` to `range`.
pub fn noise(shape: &[usize], range: f32, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..shape.iter().product())
        .map(|_| (2.0 * rng.f32() - 1.0) * range)
        .collect()
}

/// Seeded values that spread as far as [`noise`]'s, but in a bell, as trained weights do.
pub fn weights(shape: &[usize], range: f32, seed: u64) -> Vec<f32> {
    let terms = noise(&[shape, &[9]].concat(), range / 3.0, seed);
    terms.chunks(9).map(|terms| terms.iter().sum()).collect()
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/quantizing.md")]
#[doc = include_str!("../../docs/layers.md")]
struct Quantizing;
