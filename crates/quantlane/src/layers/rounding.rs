//! Rounding a convolution's weights so that their errors cancel.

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
