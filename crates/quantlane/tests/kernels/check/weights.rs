//! Weights of the kinds that training makes, and of those that strain the fast paths.

use std::f32::consts::TAU;
use std::sync::LazyLock;

use fastrand::Rng;

use crate::support::{Value, pick};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Uniform,
    /// Each output's largest is ±127.
    Gaussian,
    All(i8),
    /// 127 or -128, at random.
    Extremes,
    /// Neighbours have this sum. A saturating multiply is exact up to ±128, and not at ±129.
    Pairs(i16),
    /// Any two of an output's weights have a sum of ±128 or ±129, or just over.
    Halves,
    /// Small, but for one input.
    HeavyInput,
    /// Small, but for one output.
    HeavyOutput,
}

impl Kind {
    pub const ALL: [Self; 14] = [
        Self::Uniform,
        Self::Gaussian,
        Self::All(127),
        Self::All(-128),
        Self::All(64),
        Self::All(-64),
        Self::Extremes,
        Self::Pairs(128),
        Self::Pairs(-128),
        Self::Pairs(129),
        Self::Pairs(-129),
        Self::Halves,
        Self::HeavyInput,
        Self::HeavyOutput,
    ];

    /// The first two are as likely as all the rest.
    pub fn draw(rng: &mut Rng) -> Self {
        let count = pick(rng, &[2, Self::ALL.len()]);
        pick(rng, &Self::ALL[..count])
    }

    /// Weights stored `[outputs][depth]`.
    pub fn weights(self, rng: &mut Rng, outputs: usize, depth: usize) -> Vec<i8> {
        let heavy = (rng.usize(..outputs.max(1)), rng.usize(..depth.max(1)));
        let mut weights = vec![0; outputs * depth];
        for (output, row) in weights.chunks_mut(depth.max(1)).enumerate() {
            let (extreme, sign) = pick(rng, &[(127, 1), (-128, -1)]);
            match self {
                Self::Uniform => row.fill_with(|| rng.i8(..)),
                Self::Gaussian => gaussian(rng, row),
                Self::All(weight) => row.fill(weight),
                Self::Extremes => row.fill_with(|| pick(rng, &[127, -128])),
                Self::Pairs(sum) => row.chunks_mut(2).for_each(|pair| {
                    let first = rng.i16(2..=127) * sum.signum();
                    let both = [first as i8, (sum - first) as i8];
                    pair.copy_from_slice(&both[..pair.len()]);
                }),
                Self::Halves => row.fill_with(|| sign * pick(rng, &[64, 64, 64, 65])),
                Self::HeavyOutput if output == heavy.0 => row.fill(extreme),
                Self::HeavyOutput => row.fill_with(|| rng.i8(-9..=9)),
                Self::HeavyInput => {
                    row.fill_with(|| rng.i8(-9..=9));
                    row[heavy.1] = extreme;
                }
            }
        }
        weights
    }
}

fn gaussian(rng: &mut Rng, row: &mut [i8]) {
    /// Samples by Box and Muller's transform, which is too slow to run for each weight.
    static NORMAL: LazyLock<Vec<i32>> = LazyLock::new(|| {
        let mut rng = Rng::with_seed(0);
        let sample = |_| (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (TAU * rng.f32()).cos();
        (0..1 << 16).map(sample).map(|x| (x * 1e5) as i32).collect()
    });
    let values = Vec::from_iter(row.iter().map(|_| pick(rng, &NORMAL)));
    let largest = values.iter().fold(1, |max, value| value.abs().max(max));
    for (weight, value) in row.iter_mut().zip(values) {
        *weight = ((127 * value + value.signum() * largest / 2) / largest) as i8;
    }
}

/// None, one, or one for each output.
pub fn zero_points(rng: &mut Rng, outputs: usize) -> Vec<i8> {
    let count = pick(rng, &[0, 0, 1, outputs]);
    (0..count).map(|_| i8::draw(rng)).collect()
}
