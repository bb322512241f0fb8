//! Conversions between 8-bit codes and wider lanes.

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, i8x64, i16x32, u8x16, u8x32, u16x32};

use super::{Block, Codes, Floats, Ints, LANES};
use crate::element::Code;

/// A code type's vector operations.
pub(crate) trait Byte: Code + Into<i32> {
    const SIGNED: bool;

    /// A unit of codes, as floats.
    #[inline(always)]
    fn to_f32<S: Simd>(simd: S, codes: [Self; LANES]) -> Floats<S> {
        let bytes: [u8; LANES] = bytemuck::cast(codes);
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = simd.level().as_avx512() {
            return zmm::widen(avx512, bytes, Self::SIGNED).simd_into(simd);
        } else if let Some(avx2) = simd.level().as_avx2() {
            return ymm::widen(avx2, bytes, Self::SIGNED).simd_into(simd);
        }
        let bytes = u8x16::load_array(simd, bytes);
        let (low, high) = if Self::SIGNED {
            bytes.bitcast::<i8x16<S>>().widen()
        } else {
            let (low, high) = bytes.widen();
            (low.bitcast(), high.bitcast())
        };
        let (low, high) = low.combine(high).widen();
        low.combine(high).to_float()
    }

    /// The nearest code to each `value + zero`. `zero` must be a code.
    #[inline(always)]
    fn saturate<S: Simd>(simd: S, values: [Ints<S>; 4], zero: i32) -> Codes<S> {
        Self::pack::<S, true>(simd, values, zero)
    }

    /// Rounds any `steps`. NaN gives 0, and what saturates from every zero point gives ±256.
    #[inline(always)]
    fn round<S: Simd>(simd: S, steps: Floats<S>) -> Ints<S> {
        let number = steps.simd_eq(steps).select(steps, Floats::splat(simd, 0.0));
        round_to_i32(simd, number.max(-256.0).min(256.0))
    }

    /// Unit `i` of a block of codes as floats, in an order of the instruction set's choosing that
    /// [`saturate_dealt`](Self::saturate_dealt) undoes. On AVX2 no lane has to cross the register.
    #[inline(always)]
    fn deal_f32<S: Simd>(simd: S, codes: &Block<Self>, i: usize) -> Floats<S> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = deals::<S, Self>(simd) {
            let halves: &[[u8; 32]; 2] = bytemuck::cast_ref(codes);
            return ymm::deal(avx2, halves[i / 2], i % 2).simd_into(simd);
        }
        Self::to_f32(simd, codes.as_chunks().0[i])
    }

    /// The nearest codes to values in the order of [`deal_f32`](Self::deal_f32).
    #[inline(always)]
    fn saturate_dealt<S: Simd>(simd: S, values: [Ints<S>; 4]) -> Codes<S> {
        #[cfg(target_arch = "x86_64")]
        if deals::<S, Self>(simd).is_some() {
            return Self::pack::<S, false>(simd, values, 0);
        }
        Self::saturate(simd, values, 0)
    }

    /// x86 packs within 128-bit lanes, and then puts the codes in order only if `ORDER` is set.
    #[inline(always)]
    fn pack<S: Simd, const ORDER: bool>(simd: S, values: [Ints<S>; 4], zero: i32) -> Codes<S> {
        let zero = zero as i16;
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = simd.level().as_avx512() {
            let values = super::four!(|i| values[i].to_array());
            return zmm::narrow(avx512, values, zero, Self::SIGNED).simd_into(simd);
        } else if let Some(avx2) = simd.level().as_avx2() {
            let [a, b, c, d] = super::four!(|i| values[i].to_array());
            let low = ymm::narrow(avx2, [a, b], zero, Self::SIGNED, ORDER);
            let high = ymm::narrow(avx2, [c, d], zero, Self::SIGNED, ORDER);
            return u8x32::load_array(simd, low).combine(high);
        }
        let low: i16x32<S> = values[0].saturating_narrow(values[1]).saturating_add(zero);
        let high: i16x32<S> = values[2].saturating_narrow(values[3]).saturating_add(zero);
        let _ = simd;
        if Self::SIGNED {
            low.saturating_narrow(high).bitcast()
        } else {
            let low: u16x32<S> = low.max(0).bitcast();
            low.saturating_narrow(high.max(0).bitcast())
        }
    }

    /// The greater of each pair of codes.
    #[inline(always)]
    fn greater<S: Simd>(a: Codes<S>, b: Codes<S>) -> Codes<S> {
        if Self::SIGNED {
            let (a, b): (i8x64<S>, i8x64<S>) = (a.bitcast(), b.bitcast());
            a.max(b).bitcast()
        } else {
            a.max(b)
        }
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, block: &Block<Self>) -> Codes<S> {
        Codes::load_array_ref(simd, bytemuck::cast_ref(block))
    }

    #[inline(always)]
    fn block<S: Simd>(codes: Codes<S>) -> Block<Self> {
        bytemuck::cast(codes.to_array())
    }
}

impl Byte for u8 {
    const SIGNED: bool = false;
}

impl Byte for i8 {
    const SIGNED: bool = true;
}

/// The token of the one level on which dealing saves instructions.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn deals<S: Simd, T: Byte>(simd: S) -> Option<fearless_simd::Avx2> {
    let level = simd.level();
    (level.as_avx2()).filter(|_| !T::SIGNED && level.as_avx512().is_none())
}

/// Rounds to the nearest integer, ties to even. Instruction sets agree only within `i32`'s range.
#[inline(always)]
pub(crate) fn round_to_i32<S: Simd>(simd: S, x: Floats<S>) -> Ints<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512() {
        return zmm::round(avx512, x.to_array()).simd_into(simd);
    } else if let Some(avx2) = simd.level().as_avx2() {
        return ymm::round(avx2, x.to_array()).simd_into(simd);
    }
    let _ = simd;
    // On NEON the compiler folds these two into `fcvtns`.
    x.round_ties_even().to_int()
}

/// Two units of u8 codes, as i16.
#[inline(always)]
pub(crate) fn widen_codes<S: Simd>(simd: S, codes: [u8; 2 * LANES]) -> i16x32<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512() {
        return zmm::widen_to_i16(avx512, codes).simd_into(simd);
    }
    let (low, high) = u8x32::load_array(simd, codes).widen();
    low.combine(high).bitcast()
}

#[cfg(target_arch = "x86_64")]
mod zmm {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::kernel;

    kernel!(
        #[inline(always)]
        pub fn widen(avx512: Avx512, bytes: [u8; 16], signed: bool) -> [f32; 16] {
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
        pub fn widen_to_i16(avx512: Avx512, bytes: [u8; 32]) -> [i16; 32] {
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
}

#[cfg(target_arch = "x86_64")]
mod ymm {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::kernel;

    use crate::simd::each;

    kernel!(
        #[inline(always)]
        pub fn widen(avx2: Avx2, bytes: [u8; 16], signed: bool) -> [f32; 16] {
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
        pub fn deal(avx2: Avx2, bytes: [u8; 32], unit: usize) -> [f32; 16] {
            cast(each!([0 1], |i| {
                let picks = _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3);
                let first = _mm256_set1_epi32(!0xff | (8 * unit + 4 * i) as i32);
                _mm256_cvtepi32_ps(_mm256_shuffle_epi8(cast(bytes), _mm256_or_si256(picks, first)))
            }))
        }
    );

    kernel!(
        /// With no `order`, this is the inverse of `deal`.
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
}
