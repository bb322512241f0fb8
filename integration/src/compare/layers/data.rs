//! The layers' operands, the same on every run.

use crate::gaussian;
use fastrand::Rng;

/// The activations' zero point. It is not 0, so that everyone has to correct for it.
pub const ZERO_POINT: u8 = 114;

/// How the weights' codes are distributed, which decides how often 16-bit sums would overflow.
#[derive(Clone, Copy)]
pub enum Weights {
    /// As in a trained layer: a bell whose widest value in each output channel is ±127.
    Gaussian,
    /// The worst that is likely: all of i8.
    Uniform,
}

impl Weights {
    /// What follows the shape in a row's case.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Gaussian => "",
            Self::Uniform => " uniform",
        }
    }

    /// Codes of shape `[channels, depth]`.
    pub fn codes(self, channels: usize, depth: usize) -> Vec<i8> {
        let mut rng = Rng::with_seed(1);
        match self {
            Self::Uniform => (0..channels * depth).map(|_| rng.i8(..)).collect(),
            Self::Gaussian => {
                let channel = |values: &[f32]| {
                    let step = largest(values) / 127.0;
                    Vec::from_iter(values.iter().map(|value| (value / step).round() as i8))
                };
                let values = gaussian(&mut rng, channels * depth);
                values.chunks(depth).flat_map(channel).collect()
            }
        }
    }
}

/// The largest magnitude.
pub fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |max, value| value.abs().max(max))
}

/// The largest norm of a row of `len` values.
pub fn longest_row(values: &[f32], len: usize) -> f32 {
    let norm = |row: &[f32]| row.iter().map(|value| value * value).sum::<f32>().sqrt();
    values.chunks(len).map(norm).fold(0.0, f32::max)
}

/// How far rounding both operands to 8 bits moves a sum of `depth` products, whose factors from
/// `x` have a norm of at most `x_norm`.
///
/// Each factor is off by at most half a step, independently of the others. By Hoeffding's
/// inequality, their sum passes six times the norm of those limits with a probability under
/// 1e-7.
pub fn error_bound(x: &[f32], x_norm: f32, weight: &[f32], depth: usize) -> f32 {
    let half_step = |values| largest(values) / 254.0;
    let from_x = half_step(x) * longest_row(weight, depth);
    let from_weight = half_step(weight) * x_norm;
    6.0 * from_x.hypot(from_weight)
}

/// Uniform over all of u8.
pub fn activations(len: usize) -> Vec<u8> {
    let mut rng = Rng::with_seed(2);
    (0..len).map(|_| rng.u8(..)).collect()
}

/// Activations for which no two products with i8 weights can overflow i16.
pub fn seven_bit(activations: &[u8]) -> Vec<u8> {
    activations.iter().map(|code| code / 2).collect()
}

/// The exact sum that both references are built on.
pub fn dot(activations: &[u8], weights: &[i8]) -> i32 {
    let product = |(&a, &w)| (i32::from(a) - i32::from(ZERO_POINT)) * i32::from(w);
    std::iter::zip(activations, weights).map(product).sum()
}

/// Swaps the axes of each `[rows, columns]` matrix in `values`.
pub fn transpose<T: Copy>(values: &[T], rows: usize, columns: usize) -> Vec<T> {
    let matrices = values.chunks(rows * columns);
    matrices
        .flat_map(|matrix| (0..matrix.len()).map(move |i| matrix[i % rows * columns + i / rows]))
        .collect()
}
