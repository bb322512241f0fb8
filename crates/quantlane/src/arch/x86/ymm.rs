//! Conversions in 256-bit registers.

use std::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::kernel;

use crate::simd::each;

pub type Unit = [__m256i; 2];

#[inline]
#[target_feature(enable = "avx2")]
pub fn splat(lane: i32) -> Unit {
    [_mm256_set1_epi32(lane); 2]
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn widen(weights: [i8; 32]) -> Unit {
    let [low, high] = cast(weights);
    [_mm256_cvtepi8_epi16(low), _mm256_cvtepi8_epi16(high)]
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn split(weights: Unit) -> [Unit; 2] {
    let even = each!([0 1], |i| _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(weights[i])));
    [even, each!([0 1], |i| _mm256_srai_epi16::<8>(weights[i]))]
}

kernel!(
    #[inline(always)]
    pub fn to_f32(avx2: Avx2, bytes: [u8; 16], signed: bool) -> [f32; 16] {
        let eights: [i64; 2] = cast(bytes);
        cast(each!([0 1], |i| {
            let bytes = _mm_cvtsi64_si128(eights[i]);
            _mm256_cvtepi32_ps(if signed {
                _mm256_cvtepi8_epi32(bytes)
            } else {
                _mm256_cvtepu8_epi32(bytes)
            })
        }))
    }
);

kernel!(
    /// Register `r` of the two units gets the `r`th four bytes of each 128-bit lane.
    #[inline(always)]
    pub fn permuted_to_f32(avx2: Avx2, bytes: [u8; 32], unit: usize) -> [f32; 16] {
        cast(each!([0 1], |i| {
            let picks = _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3);
            let first = _mm256_set1_epi32(!0xff | (8 * unit + 4 * i) as i32);
            _mm256_cvtepi32_ps(_mm256_shuffle_epi8(cast(bytes), _mm256_or_si256(picks, first)))
        }))
    }
);

kernel!(
    /// With no `order`, this is the inverse of `permuted_to_f32`.
    #[inline(always)]
    pub fn narrow(
        avx2: Avx2,
        values: [[i32; 16]; 2],
        zero: i16,
        signed: bool,
        order: bool,
    ) -> [u8; 32] {
        let ([a, b, c, d], zero): ([__m256i; 4], _) = (cast(values), _mm256_set1_epi16(zero));
        let low = _mm256_adds_epi16(_mm256_packs_epi32(a, b), zero);
        let high = _mm256_adds_epi16(_mm256_packs_epi32(c, d), zero);
        let bytes = if signed {
            _mm256_packs_epi16(low, high)
        } else {
            _mm256_packus_epi16(low, high)
        };
        cast(if order {
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        } else {
            bytes
        })
    }
);

kernel!(
    #[inline(always)]
    pub fn round(avx2: Avx2, x: [f32; 16]) -> [i32; 16] {
        let [low, high]: [__m256; 2] = cast(x);
        cast([_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high)])
    }
);

kernel!(
    #[inline(always)]
    pub fn f16_to_f32(avx2: Avx2, bits: [u16; 8]) -> [f32; 8] {
        cast(_mm256_cvtph_ps(cast(bits)))
    }
);

kernel!(
    #[inline(always)]
    pub fn f32_to_f16(avx2: Avx2, values: [f32; 8]) -> [u16; 8] {
        cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(values)))
    }
);
