//! Functions made of plain arithmetic, so that no platform's math library decides a bit.

use std::f32::consts::{LN_2, LOG2_E};

use fearless_simd::prelude::*;

use super::{Floats, Ints, across, each, four, round_to_i32};

/// `exp(x)` for `x <= 0`, as a power of two times Taylor's series of the rest. It is 0 below -60:
/// that is nothing beside a softmax's greatest term, and keeps slow subnormals out of its products.
#[inline(always)]
pub(crate) fn exp<S: Simd, const V: usize>(simd: S, x: [Floats<S>; V]) -> [Floats<S>; V] {
    let (mut twos, mut rest) = ([Ints::splat(simd, 0); V], x);
    let mut y = [Floats::splat(simd, 1.0 / 720.0); V];
    // Whatever these are below -60, they are not used.
    across!(v < V =>
        twos[v] = round_to_i32(simd, x[v] * LOG2_E),
        rest[v] = twos[v].to_float::<Floats<S>>().mul_add_precise(-LN_2, x[v]));
    let _ = each!([0 1 2 3 4 5], |term| {
        let coefficient = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0][term];
        across!(v < V => y[v] = y[v].mul_add_precise(rest[v], coefficient));
    });
    across!(v < V =>
        y[v] *= ((twos[v] + 127) << 23).bitcast::<Floats<S>>(),
        y[v] = x[v].simd_lt(-60.0).select(Floats::splat(simd, 0.0), y[v]));
    y
}

/// `1 / erfc(x)` for `x >= 0`, by Abramowitz and Stegun's formula 7.1.28, which needs no exponential.
#[inline(always)]
pub(crate) fn inverse_erfc<S: Simd, const V: usize>(x: [Floats<S>; V]) -> [Floats<S>; V] {
    let mut y = x;
    across!(v < V => y[v] *= 4.30638e-5);
    let _ = each!([0 1 2 3 4], |term| {
        let coefficient = [2.765672e-4, 1.520143e-4, 9.270527e-3, 4.228201e-2, 7.052308e-2][term];
        across!(v < V => y[v] += coefficient, y[v] *= x[v]);
    });
    across!(v < V => y[v] += 1.0);
    let _ = four!(|_squaring| across!(v < V => y[v] *= y[v]));
    y
}

/// A scale that many values are divided by, on the way to codes.
#[derive(Clone, Copy)]
pub(crate) struct Divisor {
    scale: f32,
    inverse: f32,
}

impl Divisor {
    /// The largest quotient that [`round`](Self::round) takes.
    pub(crate) const LIMIT: f32 = (1 << 30) as f32;

    /// `None` for a scale so extreme that a remainder could underflow, or a dividend overflow.
    #[inline(always)]
    pub(crate) fn new(scale: f32) -> Option<Self> {
        let inverse = 1.0 / scale;
        (1e-18..=1e18)
            .contains(&scale)
            .then_some(Self { scale, inverse })
    }

    /// `round(x / scale)` as true division gives it, for quotients within [`LIMIT`](Self::LIMIT).
    ///
    /// With a correctly rounded inverse, one step of correction by the exact remainder gives the
    /// correctly rounded quotient. That is up to four times as fast as dividing.
    #[inline(always)]
    pub(crate) fn round<S: Simd, const V: usize>(
        self,
        simd: S,
        mut x: [Floats<S>; V],
    ) -> [Ints<S>; V] {
        let (mut guess, mut rounded) = (x, [Ints::splat(simd, 0); V]);
        if const { has_fma::<S>() } {
            across!(v < V =>
                guess[v] *= self.inverse,
                x[v] = guess[v].mul_add_precise(-self.scale, x[v]),
                x[v] = x[v].mul_add_precise(self.inverse, guess[v]));
        } else {
            across!(v < V => x[v] /= self.scale);
        }
        across!(v < V => rounded[v] = round_to_i32(simd, x[v]));
        rounded
    }
}

/// Whether a fused multiply-add is one instruction.
const fn has_fma<S: Simd>() -> bool {
    cfg!(target_arch = "aarch64") || cfg!(target_arch = "x86_64") && S::f32s::LEN > 4
}
