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

/// The natural logarithm of an `x` of at least 1, rounded from a far finer f64. NaN stays NaN.
pub(crate) fn ln(x: f32) -> f32 {
    let twos = (x.to_bits() >> 23 & 0xff) as i32 - 127;
    let fraction = f64::from(x) / f64::from_bits(((1023 + twos) as u64) << 52);
    // `2 atanh(ratio)`, where the ratio is under a third.
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let series = (0..10).rev().fold(0.0, |sum, n| {
        sum * (ratio * ratio) + 1.0 / f64::from(2 * n + 1)
    });
    (2.0 * ratio * series + f64::from(twos) * std::f64::consts::LN_2) as f32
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

/// `tanh(x)` for `|x| < 0.4`, by Taylor's series.
#[inline(always)]
pub(crate) fn small_tanh<S: Simd>(x: Floats<S>) -> Floats<S> {
    let square = x * x;
    let mut y = square * (-1382.0 / 155_925.0);
    let _ = four!(
        |term| y = (y + [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0][term]) * square
    );
    x + x * y
}

/// The cosine and sine of an `angle` of at most 2^30, each rounded from a far finer f64. It has no
/// branch, so that a loop of it is vectorized.
#[inline(always)]
pub(crate) fn cos_sin(angle: f32) -> (f32, f32) {
    /// Adding and subtracting it rounds to an integer.
    const SHIFT: f64 = (3u64 << 51) as f64;
    let turns = f64::from(angle) / std::f64::consts::TAU;
    // An eighth of what is left over is small enough for a short series.
    let x = (turns - ((turns + SHIFT) - SHIFT)) * std::f64::consts::FRAC_PI_4;
    let (mut cos, mut sin) = (1.0, 1.0);
    for n in [10.0, 8.0, 6.0, 4.0, 2.0] {
        cos = 1.0 - cos * (x * x) * (1.0 / (n * (n - 1.0)));
        sin = 1.0 - sin * (x * x) * (1.0 / (n * (n + 1.0)));
    }
    sin *= x;
    for _doubling in 0..3 {
        (cos, sin) = (cos * cos - sin * sin, 2.0 * sin * cos);
    }
    (cos as f32, sin as f32)
}

/// `base` to the power of `numerator / denominator`, which is below 1, by its binary digits. Square
/// roots are the same everywhere, and `powf` is not.
pub(crate) fn fractional_power(mut base: f64, mut numerator: usize, denominator: usize) -> f64 {
    let mut power = 1.0;
    for _digit in 0..f64::MANTISSA_DIGITS {
        (base, numerator) = (base.sqrt(), 2 * numerator);
        if numerator >= denominator {
            (power, numerator) = (power * base, numerator - denominator);
        }
    }
    power
}
