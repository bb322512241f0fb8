//! Conversions between 8-bit codes and wider lanes.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i8x32, i16x16, i32x8, u8x32, u16x16};

use super::{Block, four};
use crate::element::Code;

/// A code type's vector operations.
pub(crate) trait Byte: Code + Into<i32> {
    const SIGNED: bool;

    /// The codes as floats.
    #[inline(always)]
    fn to_f32<S: Simd>(simd: S, codes: &Block<Self>) -> [f32x8<S>; 4] {
        let bytes: &Block<u8> = bytemuck::cast_ref(codes);
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = simd.level().as_avx2() {
            let eights: [i64; 4] = bytemuck::cast(*bytes);
            return four!(|i| x86::widen(avx2, eights[i], Self::SIGNED).simd_into(simd));
        }
        let (low, high) = if Self::SIGNED {
            u8x32::load_array(simd, *bytes)
                .bitcast::<i8x32<S>>()
                .widen()
        } else {
            let (low, high) = u8x32::load_array(simd, *bytes).widen();
            (low.bitcast(), high.bitcast())
        };
        let ((a, b), (c, d)) = (low.widen(), high.widen());
        four!(|i| [a, b, c, d][i].to_float())
    }

    /// The nearest code to each value.
    #[inline(always)]
    fn saturate<S: Simd>(simd: S, values: [i32x8<S>; 4]) -> Block<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = simd.level().as_avx2() {
            let values = four!(|i| bytemuck::cast(values[i].to_array()));
            return bytemuck::cast(x86::narrow(avx2, values, Self::SIGNED));
        }
        let low: i16x16<S> = values[0].saturating_narrow(values[1]);
        let high: i16x16<S> = values[2].saturating_narrow(values[3]);
        if Self::SIGNED {
            bytemuck::cast(low.saturating_narrow(high).to_array())
        } else {
            let zero = i16x16::splat(simd, 0);
            let low: u16x16<S> = low.max(zero).bitcast();
            bytemuck::cast(low.saturating_narrow(high.max(zero).bitcast()).to_array())
        }
    }

    /// `clamp(round(steps) + zero)`, for any `steps`. NaN gives `zero`.
    #[inline(always)]
    fn quantize<S: Simd>(simd: S, steps: [f32x8<S>; 4], zero: [i32x8<S>; 4]) -> Block<Self> {
        let codes = four!(|i| {
            let steps = steps[i]
                .simd_eq(steps[i])
                .select(steps[i], f32x8::splat(simd, 0.0));
            // Anything past 256 steps saturates from every zero point.
            round_to_i32(simd, steps.max(-256.0).min(256.0)) + zero[i]
        });
        Self::saturate(simd, codes)
    }

    /// [`quantize`](Self::quantize) with one zero point, which can wait for narrower lanes.
    #[inline(always)]
    fn quantize_around<S: Simd>(simd: S, steps: [f32x8<S>; 4], zero: i32) -> Block<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = simd.level().as_avx2().filter(|_| !Self::SIGNED) {
            return bytemuck::cast(x86::quantize(avx2, four!(|i| steps[i].to_array()), zero));
        }
        Self::quantize(simd, steps, [i32x8::splat(simd, zero); 4])
    }

    /// The codes as floats, in an order of the instruction set's choosing that
    /// [`saturate_dealt`](Self::saturate_dealt) undoes. On AVX2 no lane has to cross the register.
    #[inline(always)]
    fn deal_f32<S: Simd>(simd: S, codes: &Block<Self>) -> [f32x8<S>; 4] {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = simd.level().as_avx2().filter(|_| !Self::SIGNED) {
            let dealt = x86::deal(avx2, bytemuck::cast(*codes));
            return four!(|i| dealt[i].simd_into(simd));
        }
        Self::to_f32(simd, codes)
    }

    /// [`saturate`](Self::saturate), for values in the order of [`deal_f32`](Self::deal_f32).
    #[inline(always)]
    fn saturate_dealt<S: Simd>(simd: S, values: [i32x8<S>; 4]) -> Block<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = simd.level().as_avx2().filter(|_| !Self::SIGNED) {
            return bytemuck::cast(x86::collect(
                avx2,
                four!(|i| bytemuck::cast(values[i].to_array())),
            ));
        }
        Self::saturate(simd, values)
    }

    /// The greater of each pair of codes.
    #[inline(always)]
    fn greater<S: Simd>(simd: S, a: &Block<Self>, b: &Block<Self>) -> Block<Self> {
        let a = u8x32::load_array(simd, bytemuck::cast(*a));
        let b = u8x32::load_array(simd, bytemuck::cast(*b));
        if Self::SIGNED {
            bytemuck::cast(
                a.bitcast::<i8x32<S>>()
                    .max(b.bitcast::<i8x32<S>>())
                    .to_array(),
            )
        } else {
            bytemuck::cast(a.max(b).to_array())
        }
    }

    /// A block of one code, which must be in range.
    #[inline(always)]
    fn splat(code: i32) -> Block<Self> {
        bytemuck::cast([code as u8; super::BLOCK])
    }
}

impl Byte for u8 {
    const SIGNED: bool = false;
}

impl Byte for i8 {
    const SIGNED: bool = true;
}

/// Rounds to the nearest integer, ties to even. Instruction sets agree only within `i32`'s range.
#[inline(always)]
pub(crate) fn round_to_i32<S: Simd>(simd: S, x: f32x8<S>) -> i32x8<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = simd.level().as_avx2() {
        return x86::round(avx2, x.to_array()).simd_into(simd);
    }
    let _ = simd;
    // On NEON the compiler folds these two into `fcvtns`.
    x.round_ties_even().to_int()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use fearless_simd::kernel;

    kernel!(
        #[inline(always)]
        pub fn widen(avx2: Avx2, bytes: i64, signed: bool) -> [f32; 8] {
            let bytes = _mm_cvtsi64_si128(bytes);
            let wide = if signed {
                _mm256_cvtepi8_epi32(bytes)
            } else {
                _mm256_cvtepu8_epi32(bytes)
            };
            cast(_mm256_cvtepi32_ps(wide))
        }
    );

    kernel!(
        /// Vector `i` gets the `i`th four bytes of each 128-bit lane.
        #[inline(always)]
        pub fn deal(avx2: Avx2, bytes: __m256i) -> [[f32; 8]; 4] {
            super::four!(|i| {
                let picks = _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3);
                let control = _mm256_or_si256(picks, _mm256_set1_epi32(!0xff | (4 * i as i32)));
                cast(_mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, control)))
            })
        }
    );

    kernel!(
        /// The inverse of `deal`, which is just what the packs do.
        #[inline(always)]
        pub fn collect(avx2: Avx2, values: [__m256i; 4]) -> __m256i {
            let low = _mm256_packs_epi32(values[0], values[1]);
            _mm256_packus_epi16(low, _mm256_packs_epi32(values[2], values[3]))
        }
    );

    kernel!(
        /// Needs no lower clamp: what is too negative converts to `i32::MIN`, and stays saturated.
        #[inline(always)]
        pub fn quantize(avx2: Avx2, steps: [[f32; 8]; 4], zero: i32) -> __m256i {
            let rounded = super::four!(|i| {
                let steps: __m256 = cast(steps[i]);
                let number = _mm256_and_ps(steps, _mm256_cmp_ps::<_CMP_ORD_Q>(steps, steps));
                _mm256_cvtps_epi32(_mm256_min_ps(number, _mm256_set1_ps(256.0)))
            });
            let zero = _mm256_set1_epi16(zero as i16);
            let low = _mm256_add_epi16(_mm256_packs_epi32(rounded[0], rounded[1]), zero);
            let high = _mm256_add_epi16(_mm256_packs_epi32(rounded[2], rounded[3]), zero);
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            _mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), order)
        }
    );

    kernel!(
        /// The packs work within 128-bit lanes; one permute at the end restores the order.
        #[inline(always)]
        pub fn narrow(avx2: Avx2, values: [__m256i; 4], signed: bool) -> __m256i {
            let low = _mm256_packs_epi32(values[0], values[1]);
            let high = _mm256_packs_epi32(values[2], values[3]);
            let bytes = if signed {
                _mm256_packs_epi16(low, high)
            } else {
                _mm256_packus_epi16(low, high)
            };
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn round(avx2: Avx2, x: [f32; 8]) -> [i32; 8] {
            cast(_mm256_cvtps_epi32(cast(x)))
        }
    );
}
