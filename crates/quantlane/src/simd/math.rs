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
    // Whatever these are below -60, they are not used. NaN converts to a multiple of 2^9 on every
    // CPU, which adds nothing to its exponent.
    across!(v < V =>
        twos[v] = round_to_i32(simd, x[v] * LOG2_E),
        rest[v] = twos[v].to_float::<Floats<S>>().mul_add_precise(-LN_2, x[v]));
    let _ = each!([0 1 2 3 4 5], |term| {
        let coefficient = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0][term];
        across!(v < V => y[v] = y[v].mul_add_precise(rest[v], coefficient));
    });
    across!(v < V =>
        y[v] = (y[v].bitcast::<Ints<S>>() + (twos[v] << 23)).bitcast(),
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
