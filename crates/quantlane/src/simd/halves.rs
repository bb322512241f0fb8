//! Conversions between the 16-bit floats and f32.

use fearless_simd::prelude::*;
use fearless_simd::{u16x16, u32x16};
use half::{bf16, f16};

use super::{Floats, each};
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
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = simd.level().as_avx512() {
            return hardware::widen_unit(avx512, bits.to_array()).simd_into(simd);
        }
        let eights: [[u16; 8]; 2] = bytemuck::cast(bits.to_array());
        Floats::load_array(
            simd,
            bytemuck::cast(each!([0 1], |i| widen_f16(simd, eights[i]))),
        )
    }

    #[inline(always)]
    fn narrow<S: Simd>(simd: S, values: Floats<S>) -> u16x16<S> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = simd.level().as_avx512() {
            return hardware::narrow_unit(avx512, values.to_array()).simd_into(simd);
        }
        let eights: [[f32; 8]; 2] = bytemuck::cast(values.to_array());
        u16x16::load_array(
            simd,
            bytemuck::cast(each!([0 1], |i| narrow_f16(simd, eights[i]))),
        )
    }
}

#[inline(always)]
fn widen_f16<S: Simd>(simd: S, bits: [u16; 8]) -> [f32; 8] {
    match hardware::token(simd.level()) {
        Some(token) => hardware::widen(token, bits),
        None => bits.map(|bits| f16::from_bits(bits).to_f32_const()),
    }
}

#[inline(always)]
fn narrow_f16<S: Simd>(simd: S, values: [f32; 8]) -> [u16; 8] {
    match hardware::token(simd.level()) {
        Some(token) => hardware::narrow(token, values),
        None => values.map(|value| f16::from_f32_const(value).to_bits()),
    }
}

#[cfg(target_arch = "x86_64")]
mod hardware {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::{Avx2, Level, kernel};

    #[inline(always)]
    pub fn token(level: Level) -> Option<Avx2> {
        level.as_avx2()
    }

    kernel!(
        #[inline(always)]
        pub fn widen(avx2: Avx2, bits: [u16; 8]) -> [f32; 8] {
            cast(_mm256_cvtph_ps(cast(bits)))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn narrow(avx2: Avx2, values: [f32; 8]) -> [u16; 8] {
            cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(values)))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn widen_unit(avx512: Avx512, bits: [u16; 16]) -> [f32; 16] {
            cast(_mm512_cvtph_ps(cast(bits)))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn narrow_unit(avx512: Avx512, values: [f32; 16]) -> [u16; 16] {
            cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(values)))
        }
    );
}

#[cfg(target_arch = "aarch64")]
mod hardware {
    use std::arch::aarch64::*;

    use fearless_simd::prelude::*;
    use fearless_simd::{Level, Neon, f32x4, f32x8, kernel, u16x8};

    #[inline(always)]
    pub fn token(level: Level) -> Option<Neon> {
        level.as_neon()
    }

    kernel!(
        #[inline(always)]
        pub fn widen(neon: Neon, bits: [u16; 8]) -> [f32; 8] {
            let halves = vreinterpretq_f16_u16(u16x8::load_array(neon, bits).into());
            let low = f32x4::simd_from(neon, vcvt_f32_f16(vget_low_f16(halves)));
            low.combine(vcvt_high_f32_f16(halves)).to_array()
        }
    );

    kernel!(
        #[inline(always)]
        pub fn narrow(neon: Neon, values: [f32; 8]) -> [u16; 8] {
            let (low, high) = f32x8::load_array(neon, values).split();
            let halves = vcvt_high_f16_f32(vcvt_f16_f32(low.into()), high.into());
            u16x8::simd_from(neon, vreinterpretq_u16_f16(halves)).to_array()
        }
    );
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod hardware {
    use std::convert::Infallible;

    pub fn token(_: fearless_simd::Level) -> Option<Infallible> {
        None
    }

    pub fn widen(token: Infallible, _: [u16; 8]) -> [f32; 8] {
        match token {}
    }

    pub fn narrow(token: Infallible, _: [f32; 8]) -> [u16; 8] {
        match token {}
    }
}
