//! `AVX512-VNNI`: dot products at 512 bits.

use std::arch::asm;
use std::arch::x86_64::*;

use super::target::{kernels, target};
use super::vnni;
use super::zmm::{self, Unit};

target! {
    /// 512 bits throughout.
    IceLake: Avx512, 32 units in zmm, Dot<2> = pairs, Dot<4> = _mm512_dpbusd_epi32
}
kernels!(IceLake: Kernels<4>, vnni::pack);

target! {
    /// 512-bit VNNI, with AVX2 for everything else.
    CascadeLake: Avx2 + "avx512f" + "avx512bw" + "avx512vl" + "avx512vnni",
    32 units in zmm, Dot<2> = pairs, Dot<4> = _mm512_dpbusd_epi32
}
kernels!(CascadeLake: Kernels<4>, vnni::pack);

#[inline]
#[target_feature(enable = "avx512vnni")]
fn pairs(mut sums: Unit, a: Unit, weights: Unit) -> Unit {
    // SAFETY: the instruction is AVX512-VNNI's, and touches only the named registers.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sums,
            in(zmm_reg) a,
            in(zmm_reg) weights,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::IceLake;

    /// These three came with Ice Lake and Zen 4, so they tell such a CPU whatever its host hides.
    #[test]
    fn a_cpu_with_ice_lakes_vectors_gets_the_512_bit_level() {
        let has_them = is_x86_feature_detected!("avx512vbmi2")
            && is_x86_feature_detected!("avx512vnni")
            && is_x86_feature_detected!("gfni");
        assert_eq!(IceLake::new().is_some(), has_them);
    }
}
