//! `AVX-VNNI`: dot products at 256 bits.

use std::arch::asm;
use std::arch::x86_64::*;

use super::target::{kernels, target};
use super::vnni;
use super::ymm::{self, Unit};

target! {
    /// AVX2, with 256-bit VNNI.
    AlderLake: Avx2 + "avxvnni", 8 units in ymm, Dot<2> = pairs, Dot<4> = quads
}
kernels!(AlderLake: Kernels<4>, vnni::pack);

#[inline]
#[target_feature(enable = "avxvnni")]
fn pairs(mut sums: Unit, a: Unit, weights: Unit) -> Unit {
    for i in 0..2 {
        // SAFETY: the instruction is AVX-VNNI's, and touches only the named registers.
        unsafe {
            asm!(
                "{{vex}} vpdpwssd {}, {}, {}",
                inout(ymm_reg) sums[i],
                in(ymm_reg) a[i],
                in(ymm_reg) weights[i],
                options(nomem, nostack, preserves_flags),
            );
        }
    }
    sums
}

#[inline]
#[target_feature(enable = "avxvnni")]
fn quads(sums: Unit, a: Unit, weights: Unit) -> Unit {
    [
        _mm256_dpbusd_avx_epi32(sums[0], a[0], weights[0]),
        _mm256_dpbusd_avx_epi32(sums[1], a[1], weights[1]),
    ]
}
