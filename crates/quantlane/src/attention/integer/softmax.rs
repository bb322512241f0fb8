//! Powers of two and their inverse, with no fused multiply-add, which some targets lack.
//!
//! An exponent is in units of 2^-23. As an integer it is then the bits of a float near its power, but for the bias.

use fearless_simd::prelude::*;

use crate::simd::{Floats, Ints, each, round_to_i32};

/// The exponent that doubles a power.
pub(super) const OCTAVE: f32 = (1 << 23) as f32;

const FRACTION: i32 = (1 << 23) - 1;

/// The bits whose [`weight`] is 255.
const TOP: i32 = 0x4272_de00;

/// 255 times the power of an `exponent` of at most 0, within 0.7% and at most 255.5. It is 0 from -133 octaves down.
#[inline(always)]
pub(super) fn weight<S: Simd>(exponent: Floats<S>) -> Floats<S> {
    let bits = exponent.max(-TOP as f32).to_int::<Ints<S>>() + TOP;
    // The bits are linear between powers of two. A parabola in their significand bends them.
    let offset = (bits & FRACTION | 127 << 23).bitcast::<Floats<S>>() - 1.4853;
    bits.bitcast::<Floats<S>>() * (offset * offset + 4.03)
}

/// The power of an `exponent` of at most 0, by Taylor's series. That of 0 is 1, and below -100 octaves it is 0.
#[inline(always)]
pub(super) fn power<S: Simd>(simd: S, exponent: Floats<S>) -> Floats<S> {
    let x = (exponent * (1.0 / OCTAVE)).max(-101.0);
    let twos = round_to_i32(simd, x);
    let (rest, mut y) = (
        x - twos.to_float::<Floats<S>>(),
        Floats::splat(simd, 0.009_618_129),
    );
    let _ = each!([0 1 2 3], |term| y = y * rest + [0.055_504_11, 0.240_226_5, std::f32::consts::LN_2, 1.0][term]);
    x.simd_lt(-100.0).select(
        Floats::splat(simd, 0.0),
        (y.bitcast::<Ints<S>>() + (twos << 23)).bitcast(),
    )
}

/// The exponent whose power is within 0.6% of the positive float with these `bits`.
#[inline(always)]
pub(super) fn logarithm<S: Simd>(bits: Ints<S>) -> Floats<S> {
    let fraction = (bits & FRACTION).to_float::<Floats<S>>();
    (bits - (127 << 23)).to_float::<Floats<S>>()
        + fraction * (fraction * (-0.3466 / OCTAVE) + 0.3466)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::{Arch, Native};

    #[test]
    fn each_keeps_its_bound() {
        let simd = Native::baseline();
        let splat = |x| Floats::splat(simd, x);
        for exponent in (0..100 << 23).step_by(8191).map(|step| -step as f32) {
            let exact = f64::from(exponent / OCTAVE).exp2();
            let ratio = |y: f32| (f64::from(y) / exact - 1.0).abs();
            assert!(
                ratio(weight(splat(exponent))[0] / 255.0) < 0.007
                    && weight(splat(exponent))[0] < 255.5
            );
            assert!(ratio(power(simd, splat(exponent))[0]) < 1e-4);
            assert!(ratio((logarithm(splat(exact as f32).bitcast())[0] / OCTAVE).exp2()) < 0.006);
        }
        assert_eq!(
            [
                weight(splat(f32::NEG_INFINITY))[0],
                power(simd, splat(f32::NEG_INFINITY))[0],
                power(simd, splat(0.0))[0]
            ],
            [0.0, 0.0, 1.0]
        );
    }
}
