//! 64-bit Arm.

pub(super) mod dotprod;
pub(super) mod i8mm;
pub(super) mod neon;

mod target;
mod tile;

use std::arch::aarch64::*;
use std::arch::asm;

use fearless_simd::prelude::*;
use fearless_simd::{Level, Neon, f32x4, f32x8, kernel, u16x8};

use super::Arch;

pub(crate) struct Arm;

impl Arch for Arm {
    type Baseline = Neon;
    type Scratch = ();
    const REGISTERS: usize = 32;
    const FMA_LANES: usize = 4;

    #[inline(always)]
    fn baseline() -> Neon {
        Level::baseline().as_neon().expect("the target has NEON")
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
