//! The x86-64 targets, each named after the first CPU that had all of it.
//!
//! The products of pairs are in assembly. From intrinsics, the compiler splits `vpdpwssd` in two,
//! and regroups the additions after `vpmaddwd` until it runs out of registers.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::{Avx2, Avx512};

use super::{Dot, Target};
use crate::simd::Level;

fn avx2() -> Option<Avx2> {
    fearless_simd::Level::new().as_avx2()
}

/// `fearless_simd` also asks for RDRAND and RDSEED, which hosts hide where an erratum spoils their
/// numbers, as on Zen 5.
fn avx512() -> Option<Avx512> {
    macro_rules! detected {
        ($($feature:tt)+) => { $(is_x86_feature_detected!($feature))&&+ };
    }
    let detected = detected!(
        "adx" "aes" "avx512bitalg" "avx512bw" "avx512cd" "avx512dq" "avx512f" "avx512ifma" "avx512vbmi"
        "avx512vbmi2" "avx512vl" "avx512vnni" "avx512vpopcntdq" "bmi1" "bmi2" "cmpxchg16b" "fma" "fxsr"
        "gfni" "lzcnt" "movbe" "pclmulqdq" "popcnt" "sha" "vaes" "vpclmulqdq" "xsave" "xsavec"
        "xsaveopt" "xsaves"
    );
    // SAFETY: these are the token's features but for those two. Every CPU with these has both, even
    // where CPUID hides them, and the compiler emits neither unless code calls its intrinsic, as no
    // code here or in `fearless_simd` does.
    detected.then(|| unsafe { Avx512::assume_supported() })
}

/// Declares a target that has `$level`'s features, which are `$implied`, and each `$extra`.
macro_rules! target {
    ($(#[$doc:meta])* $name:ident: $level:ident = $detect:ident, $registers:ident, $units:literal,
     $implied:literal $(+ $extra:tt)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct $name($level);

        impl $name {
            pub(crate) fn detect() -> Option<Self> {
                $detect()$(.filter(|_| is_x86_feature_detected!($extra)))*.map(Self)
            }
        }

        impl Target for $name {
            type S = $level;
            type Unit = $registers::Unit;
            const UNITS: usize = $units;

            #[inline(always)]
            fn simd(self) -> $level {
                self.0
            }

            #[inline(always)]
            fn level(self) -> Level {
                Level::$level(self.0)
            }

            #[inline(always)]
            fn vectorize<R>(self, f: impl FnOnce() -> R) -> R {
                #[inline(never)]
                #[target_feature(enable = $implied)]
                $(#[target_feature(enable = $extra)])*
                fn with_features<R>(f: impl FnOnce() -> R) -> R {
                    f()
                }
                // SAFETY: `detect` found the level, and each of the extra features.
                unsafe { with_features(f) }
            }

            #[inline(always)]
            fn splat(self, lane: i32) -> Self::Unit {
                // SAFETY: the target has these registers.
                unsafe { $registers::splat(lane) }
            }

            #[inline(always)]
            fn widen(self, weights: [i8; 32]) -> Self::Unit {
                // SAFETY: the target has these registers.
                unsafe { $registers::widen(weights) }
            }
        }
    };
}

target! {
    /// AVX2.
    Haswell: Avx2 = avx2, ymm, 8,
    "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave"
}
target! {
    /// 512-bit products with no VNNI, and AVX2 for everything else.
    Skylake: Avx2 = avx2, zmm, 32,
    "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave"
        + "avx512f" + "avx512bw" + "avx512vl"
}
target! {
    /// AVX2, with 256-bit VNNI.
    AlderLake: Avx2 = avx2, ymm, 8,
    "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave" + "avxvnni"
}
target! {
    /// 512-bit VNNI, with AVX2 for everything else.
    CascadeLake: Avx2 = avx2, zmm, 32,
    "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave"
        + "avx512f" + "avx512bw" + "avx512vl" + "avx512vnni"
}
target! {
    /// 512 bits throughout.
    IceLake: Avx512 = avx512, zmm, 32,
    "adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f,avx512ifma,avx512vbmi,avx512vbmi2,\
     avx512vl,avx512vnni,avx512vpopcntdq,bmi1,bmi2,cmpxchg16b,fma,fxsr,gfni,lzcnt,movbe,pclmulqdq,\
     popcnt,sha,vaes,vpclmulqdq,xsave,xsavec,xsaveopt,xsaves"
}

macro_rules! dots {
    ($($target:ident, $depth:literal: $function:path;)+) => {$(
        impl Dot<$depth> for $target {
            #[inline(always)]
            fn add(self, sums: Self::Unit, a: Self::Unit, weights: Self::Unit) -> Self::Unit {
                // SAFETY: the target has the function's features.
                unsafe { $function(sums, a, weights) }
            }
        }
    )+};
}

dots! {
    Haswell, 2: ymm::pairs;
    Skylake, 2: zmm::pairs;
    AlderLake, 2: ymm::vnni_pairs;
    AlderLake, 4: ymm::vnni_quads;
    CascadeLake, 2: zmm::vnni_pairs;
    CascadeLake, 4: _mm512_dpbusd_epi32;
    IceLake, 2: zmm::vnni_pairs;
    IceLake, 4: _mm512_dpbusd_epi32;
}

mod ymm {
    use super::*;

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
    pub fn pairs(mut sums: Unit, a: Unit, weights: Unit) -> Unit {
        for i in 0..2 {
            // SAFETY: the instructions are AVX2's, and touch only the named registers.
            unsafe {
                asm!(
                    "vpmaddwd {products}, {a}, {weights}",
                    "vpaddd {sums}, {sums}, {products}",
                    sums = inout(ymm_reg) sums[i],
                    products = out(ymm_reg) _,
                    a = in(ymm_reg) a[i],
                    weights = in(ymm_reg) weights[i],
                    options(nomem, nostack, preserves_flags),
                );
            }
        }
        sums
    }

    #[inline]
    #[target_feature(enable = "avxvnni")]
    pub fn vnni_pairs(mut sums: Unit, a: Unit, weights: Unit) -> Unit {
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
    pub fn vnni_quads(sums: Unit, a: Unit, weights: Unit) -> Unit {
        [
            _mm256_dpbusd_avx_epi32(sums[0], a[0], weights[0]),
            _mm256_dpbusd_avx_epi32(sums[1], a[1], weights[1]),
        ]
    }
}

mod zmm {
    use super::*;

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
    pub fn pairs(mut sums: Unit, a: Unit, weights: Unit) -> Unit {
        // Not `_`, which has no type: LLVM then misprints the registers from zmm16 on.
        let _products: Unit;
        // SAFETY: the instructions are AVX512-BW's, and touch only the named registers.
        unsafe {
            asm!(
                "vpmaddwd {products}, {a}, {weights}",
                "vpaddd {sums}, {sums}, {products}",
                sums = inout(zmm_reg) sums,
                products = out(zmm_reg) _products,
                a = in(zmm_reg) a,
                weights = in(zmm_reg) weights,
                options(nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    #[inline]
    #[target_feature(enable = "avx512vnni")]
    pub fn vnni_pairs(mut sums: Unit, a: Unit, weights: Unit) -> Unit {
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
        assert_eq!(IceLake::detect().is_some(), has_them);
    }
}
