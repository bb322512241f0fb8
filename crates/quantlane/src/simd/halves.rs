//! Conversions between the 16-bit floats and f32.

use fearless_simd::prelude::*;
use fearless_simd::{u16x16, u32x16};
use half::{bf16, f16};

use super::Floats;
use crate::arch::{Arch, Native};
use crate::element::Float;

/// A 16-bit float's vector operations, on a unit of its bit patterns.
pub(crate) trait Half: Float {
    /// The bits of negative infinity. Greater bit patterns are NaN.
    const NEG_INFINITY_BITS: u16;

    /// Exact.
    fn widen<S: Simd>(simd: S, bits: u16x16<S>) -> Floats<S>;

    /// Rounds to nearest, ties to even. Any NaN must be the result of arithmetic on widened values.
    fn narrow<S: Simd>(simd: S, values: Floats<S>) -> u16x16<S>;
}

impl Half for bf16 {
    const NEG_INFINITY_BITS: u16 = bf16::NEG_INFINITY.to_bits();

    #[inline(always)]
    fn widen<S: Simd>(_: S, bits: u16x16<S>) -> Floats<S> {
        let (low, high) = bits.widen();
        (low.combine(high) << 16).bitcast()
    }

    #[inline(always)]
    fn narrow<S: Simd>(_: S, values: Floats<S>) -> u16x16<S> {
        // Such a NaN has no payload in its low half, so rounding cannot carry it into infinity.
        let bits: u32x16<S> = values.bitcast();
        let (low, high) = ((bits + ((bits >> 16) & 1) + 0x7fff) >> 16).split();
        low.relaxed_narrow(high)
    }
}

impl Half for f16 {
    const NEG_INFINITY_BITS: u16 = f16::NEG_INFINITY.to_bits();

    #[inline(always)]
    fn widen<S: Simd>(simd: S, bits: u16x16<S>) -> Floats<S> {
        Native::f16_to_f32(simd, bits)
    }

    #[inline(always)]
    fn narrow<S: Simd>(simd: S, values: Floats<S>) -> u16x16<S> {
        Native::f32_to_f16(simd, values)
    }
}
