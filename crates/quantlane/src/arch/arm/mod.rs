//! 64-bit Arm.

pub(super) mod dotprod;
pub(super) mod i8mm;
pub(super) mod neon;

mod target;
mod tile;

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;
use fearless_simd::prelude::*;
use fearless_simd::{Level, Neon, f32x4, f32x8, i16x32, kernel, u16x8};

use super::Arch;
use super::packed_rows::PackedRows;
use crate::simd::{Codes, Floats, Ints, LANES, four, unroll};

pub(crate) struct Arm;

impl Arch for Arm {
    type Baseline = Neon;
    type Scratch = PackedRows;
    const REGISTERS: usize = 32;
    const FMA_LANES: usize = 4;

    #[inline(always)]
    fn baseline() -> Neon {
        Level::baseline().as_neon().expect("the target has NEON")
    }

    /// NEON has no such instruction. With a pair's halves apart it takes two `smlal`, and a tile parts each operand once.
    #[inline(always)]
    fn add_pairs<S: Simd>(sums: Ints<S>, a: i16x32<S>, b: i16x32<S>) -> Ints<S> {
        let [a, b]: [[[int16x8_t; 2]; 2]; 2] = cast([a.to_array(), b.to_array()]);
        let mut all: [[int32x4_t; 2]; 2] = cast(sums.to_array());
        // SAFETY: the target has NEON.
        unroll!(half < 2 => unsafe {
            let ([a0, a1], [b0, b1], [low, high]) = (a[half], b[half], all[half]);
            let (a_even, b_even) = (vuzp1q_s16(a0, a1), vuzp1q_s16(b0, b1));
            let (a_odd, b_odd) = (vuzp2q_s16(a0, a1), vuzp2q_s16(b0, b1));
            let low = vmlal_s16(low, vget_low_s16(a_even), vget_low_s16(b_even));
            all[half] = [
                vmlal_s16(low, vget_low_s16(a_odd), vget_low_s16(b_odd)),
                vmlal_high_s16(vmlal_high_s16(high, a_even, b_even), a_odd, b_odd),
            ];
        });
        Ints::load_array(sums.simd, cast(all))
    }

    #[inline(always)]
    fn prefetch_l1(address: *const u8) {
        // SAFETY: every 64-bit Arm CPU has the instruction, which accesses no memory.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
    }

    #[inline(always)]
    fn prefetch_l2(address: *const u8) {
        // SAFETY: every 64-bit Arm CPU has the instruction, which accesses no memory.
        unsafe {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
    }

    /// A conversion has a quarter of the throughput of these steps, which put each code in the last bits of 2^23.
    #[inline(always)]
    fn codes_to_f32<S: Simd>(simd: S, codes: [u8; LANES], signed: bool) -> Floats<S> {
        const BASE: f32 = (1 << 23) as f32;
        let offset = if signed { 128 } else { 0 };
        // SAFETY: the target has NEON.
        let bits = unsafe {
            let (codes, zeros, tops) = (
                veorq_u8(cast(codes), vdupq_n_u8(offset)),
                vdupq_n_u8(0),
                vdupq_n_u16((BASE.to_bits() >> 16) as u16),
            );
            let [low, high] = [vzip1q_u8(codes, zeros), vzip2q_u8(codes, zeros)]
                .map(|half| vreinterpretq_u16_u8(half));
            [
                vzip1q_u16(low, tops),
                vzip2q_u16(low, tops),
                vzip1q_u16(high, tops),
                vzip2q_u16(high, tops),
            ]
        };
        Floats::load_array(simd, cast(bits)) - (BASE + f32::from(offset))
    }

    #[inline(always)]
    fn saturate<S: Simd>(simd: S, values: [Ints<S>; 4], zero: i16, signed: bool) -> Codes<S> {
        // SAFETY: the target has NEON.
        let codes: [uint8x16_t; 4] = four!(|i| unsafe {
            let [a, b, c, d]: [int32x4_t; 4] = cast(values[i].to_array());
            let low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a), b), vdupq_n_s16(zero));
            let high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(c), d), vdupq_n_s16(zero));
            match signed {
                true => vreinterpretq_u8_s8(vqmovn_high_s16(vqmovn_s16(low), high)),
                false => vqmovun_high_s16(vqmovun_s16(low), high),
            }
        });
        Codes::load_array(simd, cast(codes))
    }

    #[inline(always)]
    fn round_to_i32<S: Simd>(simd: S, x: Floats<S>) -> Ints<S> {
        let x: [float32x4_t; 4] = cast(x.to_array());
        // SAFETY: the target has NEON.
        Ints::load_array(simd, cast(four!(|i| unsafe { vcvtnq_s32_f32(x[i]) })))
    }

    #[inline(always)]
    fn f16x8_to_f32<S: Simd>(_: S, bits: [u16; 8]) -> [f32; 8] {
        f16_to_f32(Self::baseline(), bits)
    }

    #[inline(always)]
    fn f32x8_to_f16<S: Simd>(_: S, values: [f32; 8]) -> [u16; 8] {
        f32_to_f16(Self::baseline(), values)
    }
}

kernel!(
    #[inline(always)]
    fn f16_to_f32(neon: Neon, bits: [u16; 8]) -> [f32; 8] {
        let halves = vreinterpretq_f16_u16(u16x8::load_array(neon, bits).into());
        let low = f32x4::simd_from(neon, vcvt_f32_f16(vget_low_f16(halves)));
        low.combine(vcvt_high_f32_f16(halves)).to_array()
    }
);

kernel!(
    #[inline(always)]
    fn f32_to_f16(neon: Neon, values: [f32; 8]) -> [u16; 8] {
        let (low, high) = f32x8::load_array(neon, values).split();
        let halves = vcvt_high_f16_f32(vcvt_f16_f32(low.into()), high.into());
        u16x8::simd_from(neon, vreinterpretq_u16_f16(halves)).to_array()
    }
);
