//! Rounding weights so that their errors cancel.

use crate::buffer::{copied, zeroed};
use crate::error::Result;
use crate::input::Rotation;
use crate::simd::{LANES, Level};

const MAX_CODE: f32 = 127.0;

/// Rounds to nearest, then rounds the closest calls the other way until the sum is right.
pub(super) fn round_window(weights: &[f32], scale: f32, codes: &mut [i8]) {
    let exact = |i: usize| (weights[i] / scale).clamp(-MAX_CODE, MAX_CODE);
    let mut shortfall = 0.0;
    for (i, code) in codes.iter_mut().enumerate() {
        *code = exact(i).round_ties_even() as i8;
        shortfall += exact(i) - f32::from(*code);
    }
    let step = shortfall.signum();
    for _ in 0..shortfall.abs().round_ties_even() as usize {
        let pull = |i: usize| (exact(i) - f32::from(codes[i])) * step;
        if let Some(i) = (0..codes.len()).max_by(|&a, &b| pull(a).total_cmp(&pull(b))) {
            codes[i] += step as i8;
        }
    }
}

/// Error feedback along one direction of the input: GPTQ (Frantar et al., 2022), were the inputs' covariance of rank one.
///
/// What a weight's rounding adds to the product with that direction is taken back from the weights after it, each by its
/// share. A row is [`LANES`] such chains side by side.
pub(super) struct Feedback {
    direction: Vec<f32>,
    /// Each input's part of the direction, over the energy that its chain has left.
    shares: Vec<f32>,
}

impl Feedback {
    /// For the direction of `mean`, which is finite, after `rotation`.
    pub(super) fn new(
        level: Level,
        op: &'static str,
        mean: &[f32],
        rotation: &Rotation,
    ) -> Result<Self> {
        let (mut mean, mut direction) = (copied(op, mean)?, zeroed(op, rotation.padded_depth())?);
        // Once so that the rotation cannot overflow, and again so that the squares cannot.
        normalize(&mut mean);
        rotation.apply(level, &mean, &mut direction);
        normalize(&mut direction);
        // Damping, without which a chain's last weights would move far to cancel very little.
        let energy = direction.iter().map(|x| x * x).sum::<f32>().max(1.0);
        let (mut left, mut shares) = (
            [0.02 * energy / LANES as f32; LANES],
            zeroed(op, direction.len())?,
        );
        for (i, x) in direction.iter().enumerate().rev() {
            left[i % LANES] += x * x;
            shares[i] = x / left[i % LANES];
        }
        Ok(Self { direction, shares })
    }

    /// Moves a row of `weights` to where rounding them to the nearest step of `scale` cancels.
    pub(super) fn steer(&self, weights: &mut [f32], scale: f32) {
        /// Adding this rounds a code, in vectors at any level.
        const ROUNDER: f32 = (3 << 22) as f32;
        let mut owed = [0.0; LANES];
        let inputs = self.direction.chunks(LANES).zip(self.shares.chunks(LANES));
        for (weights, (direction, shares)) in weights.chunks_mut(LANES).zip(inputs) {
            for ((weight, owed), (x, share)) in weights
                .iter_mut()
                .zip(&mut owed)
                .zip(direction.iter().zip(shares))
            {
                let exact = *weight / scale;
                let code = (exact + *owed * share).clamp(-MAX_CODE, MAX_CODE) + ROUNDER - ROUNDER;
                *owed += (exact - code) * x;
                *weight = code * scale;
            }
        }
    }
}

/// Divides by the largest magnitude.
fn normalize(values: &mut [f32]) {
    let largest = values
        .iter()
        .fold(f32::MIN_POSITIVE, |largest, x| x.abs().max(largest));
    values.iter_mut().for_each(|x| *x /= largest);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_call_gives_way() {
        let mut codes = [0; 4];
        round_window(&[127.0, 1.3, 2.4, -3.7], 1.0, &mut codes);
        assert_eq!(codes, [127, 1, 3, -4]);
    }

    #[test]
    fn sums_hold_and_no_weight_moves_a_whole_step() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in [1, 9, 49].repeat(200) {
            let random = |_| (rng.f32() * 300.0 - 150.0).clamp(-MAX_CODE, MAX_CODE);
            let weights: Vec<_> = (0..len).map(random).collect();
            let mut codes = vec![0; len];
            round_window(&weights, 1.0, &mut codes);
            let errors = weights.iter().zip(&codes).map(|(w, &c)| w - f32::from(c));
            assert!(errors.clone().all(|error| error.abs() < 1.0), "{weights:?}");
            assert!(errors.sum::<f32>().abs() <= 0.501, "{weights:?}");
        }
    }
}
