//! Conversions in 512-bit registers.

use std::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::kernel;

pub type Unit = __m512i;

#[inline]
#[target_feature(enable = "avx512f")]
pub fn splat(lane: i32) -> Unit {
    _mm512_set1_epi32(lane)
}

#[inline]
#[target_feature(enable = "avx512bw")]
pub fn widen(weights: [i8; 32]) -> Unit {
    _mm512_cvtepi8_epi16(cast(weights))
}

#[inline]
#[target_feature(enable = "avx512bw")]
pub fn split(weights: Unit) -> [Unit; 2] {
    [
        _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(weights)),
        _mm512_srai_epi16::<8>(weights),
    ]
}

kernel!(
    #[inline(always)]
    pub fn to_f32(avx512: Avx512, bytes: [u8; 16], signed: bool) -> [f32; 16] {
        let wide = if signed {
            _mm512_cvtepi8_epi32(cast(bytes))
        } else {
            _mm512_cvtepu8_epi32(cast(bytes))
        };
        cast(_mm512_cvtepi32_ps(wide))
    }
);

kernel!(
    #[inline(always)]
    pub fn to_i16(avx512: Avx512, bytes: [u8; 32]) -> [i16; 32] {
        cast(_mm512_cvtepu8_epi16(cast(bytes)))
    }
);

kernel!(
    #[inline(always)]
    pub fn narrow(avx512: Avx512, values: [[i32; 16]; 4], zero: i16, signed: bool) -> [u8; 64] {
        let ([a, b, c, d], zero) = (values, _mm512_set1_epi16(zero));
        let low = _mm512_adds_epi16(_mm512_packs_epi32(cast(a), cast(b)), zero);
        let high = _mm512_adds_epi16(_mm512_packs_epi32(cast(c), cast(d)), zero);
        let bytes = if signed {
            _mm512_packs_epi16(low, high)
        } else {
            _mm512_packus_epi16(low, high)
        };
        let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        cast(_mm512_permutexvar_epi32(order, bytes))
    }
);

kernel!(
    #[inline(always)]
    pub fn round(avx512: Avx512, x: [f32; 16]) -> [i32; 16] {
        cast(_mm512_cvtps_epi32(cast(x)))
    }
);

kernel!(
    #[inline(always)]
    pub fn f16_to_f32(avx512: Avx512, bits: [u16; 16]) -> [f32; 16] {
        cast(_mm512_cvtph_ps(cast(bits)))
    }
);

kernel!(
    #[inline(always)]
    pub fn f32_to_f16(avx512: Avx512, values: [f32; 16]) -> [u16; 16] {
        cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(values)))
    }
);
