//! Division by a scale, without dividing.

use fearless_simd::prelude::*;

use super::{Floats, across};
use crate::arch::{Arch, Native};

/// A scale that many values are divided by, on their way to codes.
#[derive(Clone, Copy)]
pub(crate) struct Divisor {
    scale: f32,
    /// The inverse, as a sum of two floats.
    inverse: [f32; 2],
}

impl Divisor {
    /// The largest quotient that [`divide`](Self::divide) takes.
    pub(crate) const LIMIT: f32 = (1 << 30) as f32;

    /// `None` for a scale so extreme that a term could underflow, or a dividend overflow.
    #[inline(always)]
    pub(crate) fn new(scale: f32) -> Option<Self> {
        let whole = 1.0 / f64::from(scale);
        let inverse = [whole as f32, (whole - f64::from(whole as f32)) as f32];
        (1e-18..=1e18)
            .contains(&scale)
            .then_some(Self { scale, inverse })
    }

    /// The scale, and the two terms of its inverse.
    #[allow(dead_code, reason = "only routines in assembly need them")]
    pub(crate) fn terms(self) -> [f32; 3] {
        [self.scale, self.inverse[0], self.inverse[1]]
    }

    /// Values that round to the same code as the true `x / scale` does, up to five times as fast.
    ///
    /// They are within one ulp of it, so the two could round apart only beside a tie. The test below
    /// tries every float beside every tie that a code has, for every mantissa of the scale.
    #[inline(always)]
    pub(crate) fn divide<S: Simd, const V: usize>(self, mut x: [Floats<S>; V]) -> [Floats<S>; V] {
        let ([high, low], mut small) = (self.inverse, x);
        if const { S::f32s::LEN >= Native::FMA_LANES } {
            across!(v < V => small[v] *= low, x[v] = x[v].mul_add_precise(high, small[v]));
        } else {
            across!(v < V => x[v] /= self.scale);
        }
        x
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Isa;
    use crate::simd::{Ints, LANES, dispatch, round_to_i32};

    /// Whether each of eight floats around each tie rounds as it should. Signs and exponents change
    /// nothing in the range that a divisor takes.
    #[inline(always)]
    fn is_exact<S: Simd>(simd: S, divisor: Divisor) -> bool {
        let mut ties = Floats::from_fn(simd, |lane| (lane / 8) as f32 + 0.5);
        let (ulps, mut differences) = (
            Ints::from_fn(simd, |lane| lane as i32 % 8 - 4),
            Ints::splat(simd, 0),
        );
        for _ in 0..256 * 8 / LANES {
            let x: Floats<S> = ((ties * divisor.scale).bitcast::<Ints<S>>() + ulps).bitcast();
            differences |=
                round_to_i32(simd, divisor.divide([x])[0]) ^ round_to_i32(simd, x / divisor.scale);
            ties += (LANES / 8) as f32;
        }
        differences.reduce_max() == 0
    }

    #[test]
    #[ignore = "takes seconds on hardware and hours under emulation: .ci/run runs it"]
    fn every_scale_gives_the_codes_of_true_division() {
        let fastest = Isa::ALL.iter().rev().find_map(|isa| isa.detect(0));
        let level = fastest.unwrap().level();
        dispatch!(level, simd => try_every_scale(simd));
    }

    #[inline(always)]
    fn try_every_scale<S: Simd>(simd: S) {
        assert!(
            S::f32s::LEN >= Native::FMA_LANES,
            "only a CPU with FMA can try this"
        );
        let mut plain_inverse_fails = false;
        for scale in (1f32.to_bits()..2f32.to_bits()).map(f32::from_bits) {
            let divisor = Divisor::new(scale).unwrap();
            assert!(is_exact(simd, divisor), "{scale:?}");
            let inverse = [divisor.inverse[0], 0.0];
            plain_inverse_fails =
                plain_inverse_fails || !is_exact(simd, Divisor { scale, inverse });
        }
        assert!(plain_inverse_fails, "a wrong code would go unnoticed");
    }
}
