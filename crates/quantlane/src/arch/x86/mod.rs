//! x86-64.

pub(super) mod amx;
pub(super) mod avx2;
pub(super) mod avx512_bw;
pub(super) mod avx512_vnni;
pub(super) mod avx_vnni;

mod grouped;
mod sse2;
mod target;
mod vnni;
mod ymm;
mod zmm;

use std::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Sse2, i16x32, u8x32, u16x16};

use super::generic::{narrow_by_eights, widen_by_eights};
use super::{Arch, Isa, STREAM_ALIGN};
use crate::simd::{Block, Codes, Floats, Ints, LANES, four};
use sse2::Plain;

pub(crate) struct X86;

impl Arch for X86 {
    type Baseline = Sse2;
    type Scratch = amx::PackedRows;
    const FMA_LANES: usize = 8;
    const PAIRS: Isa = Isa::Avx2;

    #[inline(always)]
    fn baseline() -> Sse2 {
        Plain::baseline()
    }

    #[inline(always)]
    fn prefetch_l1(address: *const u8) {
        // SAFETY: SSE is part of x86-64, and a prefetch accesses no memory.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_l2(address: *const u8) {
        // SAFETY: SSE is part of x86-64, and a prefetch accesses no memory.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn stream<T>(value: T, to: *mut u8) {
        let (to, pieces) = (to.cast::<__m128i>(), (&raw const value).cast::<__m128i>());
        for i in 0..size_of::<T>() / STREAM_ALIGN {
            // SAFETY: the caller's contract, and SSE2 is part of x86-64.
            unsafe { _mm_stream_si128(to.add(i), pieces.add(i).read_unaligned()) };
        }
    }

    #[inline(always)]
    fn fence() {
        // SAFETY: SSE is part of x86-64.
        unsafe { _mm_sfence() }
    }

    #[inline(always)]
    fn has_masks<S: Simd>(simd: S) -> bool {
        simd.level().as_avx512().is_some()
    }

    #[inline(always)]
    unsafe fn masked_load<S: Simd>(simd: S, from: *const u8, bytes: usize) -> Codes<S> {
        // SAFETY: a level with masks has both instructions, and only the masked bytes are read.
        let block = unsafe { _mm512_maskz_loadu_epi8(_bzhi_u64(!0, bytes as u32), from.cast()) };
        Codes::load_array(simd, cast(block))
    }

    #[inline(always)]
    unsafe fn masked_store<S: Simd>(codes: Codes<S>, to: *mut u8, bytes: usize) {
        let block = cast(codes.to_array());
        // SAFETY: a level with masks has both instructions, and only the masked bytes are written.
        unsafe { _mm512_mask_storeu_epi8(to.cast(), _bzhi_u64(!0, bytes as u32), block) }
    }

    #[inline(always)]
    fn codes_to_f32<S: Simd>(simd: S, codes: [u8; LANES], signed: bool) -> Floats<S> {
        if let Some(avx512) = simd.level().as_avx512() {
            zmm::to_f32(avx512, codes, signed).simd_into(simd)
        } else if let Some(avx2) = simd.level().as_avx2() {
            ymm::to_f32(avx2, codes, signed).simd_into(simd)
        } else {
            Plain::codes_to_f32(simd, codes, signed)
        }
    }

    #[inline(always)]
    fn codes_to_i16<S: Simd>(simd: S, codes: [u8; 2 * LANES]) -> i16x32<S> {
        match simd.level().as_avx512() {
            Some(avx512) => zmm::to_i16(avx512, codes).simd_into(simd),
            None => Plain::codes_to_i16(simd, codes),
        }
    }

    #[inline(always)]
    fn saturate<S: Simd>(simd: S, values: [Ints<S>; 4], zero: i16, signed: bool) -> Codes<S> {
        pack::<S, true>(simd, values, zero, signed)
    }

    #[inline(always)]
    fn permuted_to_f32<S: Simd>(simd: S, codes: &Block<u8>, i: usize, signed: bool) -> Floats<S> {
        match permutes(simd, signed) {
            Some(avx2) => {
                ymm::permuted_to_f32(avx2, codes.as_chunks().0[i / 2], i % 2).simd_into(simd)
            }
            None => Self::codes_to_f32(simd, codes.as_chunks().0[i], signed),
        }
    }

    #[inline(always)]
    fn saturate_permuted<S: Simd>(simd: S, values: [Ints<S>; 4], signed: bool) -> Codes<S> {
        match permutes(simd, signed) {
            Some(_) => pack::<S, false>(simd, values, 0, signed),
            None => Self::saturate(simd, values, 0, signed),
        }
    }

    #[inline(always)]
    fn round_to_i32<S: Simd>(simd: S, x: Floats<S>) -> Ints<S> {
        if let Some(avx512) = simd.level().as_avx512() {
            zmm::round(avx512, x.to_array()).simd_into(simd)
        } else if let Some(avx2) = simd.level().as_avx2() {
            ymm::round(avx2, x.to_array()).simd_into(simd)
        } else {
            Plain::round_to_i32(simd, x)
        }
    }

    #[inline(always)]
    fn f16x8_to_f32<S: Simd>(simd: S, bits: [u16; 8]) -> [f32; 8] {
        match simd.level().as_avx2() {
            Some(avx2) => ymm::f16_to_f32(avx2, bits),
            None => Plain::f16x8_to_f32(simd, bits),
        }
    }

    #[inline(always)]
    fn f32x8_to_f16<S: Simd>(simd: S, values: [f32; 8]) -> [u16; 8] {
        match simd.level().as_avx2() {
            Some(avx2) => ymm::f32_to_f16(avx2, values),
            None => Plain::f32x8_to_f16(simd, values),
        }
    }

    #[inline(always)]
    fn f16_to_f32<S: Simd>(simd: S, bits: u16x16<S>) -> Floats<S> {
        if let Some(avx512) = simd.level().as_avx512() {
            return zmm::f16_to_f32(avx512, bits.to_array()).simd_into(simd);
        }
        widen_by_eights::<Self, S>(simd, bits)
    }

    #[inline(always)]
    fn f32_to_f16<S: Simd>(simd: S, values: Floats<S>) -> u16x16<S> {
        if let Some(avx512) = simd.level().as_avx512() {
            return zmm::f32_to_f16(avx512, values.to_array()).simd_into(simd);
        }
        narrow_by_eights::<Self, S>(simd, values)
    }
}

/// The token of the one level on which a permuted order saves instructions: no lane has to cross
/// the register.
#[inline(always)]
fn permutes<S: Simd>(simd: S, signed: bool) -> Option<Avx2> {
    let level = simd.level();
    (level.as_avx2()).filter(|_| !signed && level.as_avx512().is_none())
}

/// AVX2 packs within 128-bit lanes, and then puts the codes in order only if `ORDER` is set.
#[inline(always)]
fn pack<S: Simd, const ORDER: bool>(
    simd: S,
    values: [Ints<S>; 4],
    zero: i16,
    signed: bool,
) -> Codes<S> {
    if let Some(avx512) = simd.level().as_avx512() {
        zmm::narrow(avx512, four!(|i| values[i].to_array()), zero, signed).simd_into(simd)
    } else if let Some(avx2) = simd.level().as_avx2() {
        let [a, b, c, d] = four!(|i| values[i].to_array());
        let low = ymm::narrow(avx2, [a, b], zero, signed, ORDER);
        let high = ymm::narrow(avx2, [c, d], zero, signed, ORDER);
        u8x32::load_array(simd, low).combine(high)
    } else {
        Plain::saturate(simd, values, zero, signed)
    }
}
