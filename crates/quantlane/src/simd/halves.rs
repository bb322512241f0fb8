//! Conversions between the 16-bit floats and f32.

use fearless_simd::prelude::*;
use fearless_simd::{u16x16, u32x16};
use half::{bf16, f16};

use super::{Floats, each};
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
        if let Some(unit) = Native::f16x16_to_f32(simd, bits) {
            return unit;
        }
        let eights: [[u16; 8]; 2] = bytemuck::cast(bits.to_array());
        Floats::load_array(
            simd,
            bytemuck::cast(each!([0 1], |i| Native::f16x8_to_f32(simd, eights[i]))),
        )
    }

    #[inline(always)]
    fn narrow<S: Simd>(simd: S, values: Floats<S>) -> u16x16<S> {
        if let Some(unit) = Native::f32x16_to_f16(simd, values) {
            return unit;
        }
        let eights: [[f32; 8]; 2] = bytemuck::cast(values.to_array());
        u16x16::load_array(
            simd,
            bytemuck::cast(each!([0 1], |i| Native::f32x8_to_f16(simd, eights[i]))),
        )
    }
}
