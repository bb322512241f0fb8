//! Declares an x86-64 target. Each is named after the first CPU that had all of it.
//!
//! The products of pairs are in assembly. From intrinsics, the compiler splits `vpdpwssd` in two,
//! and regroups the additions after `vpmaddwd` until it runs out of registers.

use fearless_simd::{Avx2, Avx512};

pub(super) fn avx2() -> Option<Avx2> {
    fearless_simd::Level::new().as_avx2()
}

/// `fearless_simd` also asks for RDRAND and RDSEED, which hosts hide where an erratum spoils their
/// numbers, as on Zen 5.
pub(super) fn avx512() -> Option<Avx512> {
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

/// Declares a target that has a level's features and each `$extra`. Its units lie in `$registers`,
/// which hold `$units` of them, and each `$dot` is its product of `$kr` terms.
macro_rules! target {
    ($(#[$doc:meta])* $name:ident: Avx2 $($rest:tt)+) => {
        $crate::arch::x86::target::target! {
            $(#[$doc])* $name: [Avx2, avx2,
            "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave"] $($rest)+
        }
    };
    ($(#[$doc:meta])* $name:ident: Avx512 $($rest:tt)+) => {
        $crate::arch::x86::target::target! {
            $(#[$doc])* $name: [Avx512, avx512,
            "adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f,avx512ifma,avx512vbmi,\
             avx512vbmi2,avx512vl,avx512vnni,avx512vpopcntdq,bmi1,bmi2,cmpxchg16b,fma,fxsr,gfni,\
             lzcnt,movbe,pclmulqdq,popcnt,rdrand,rdseed,sha,vaes,vpclmulqdq,xsave,xsavec,xsaveopt,xsaves"] $($rest)+
        }
    };
    ($(#[$doc:meta])* $name:ident: [$level:ident, $detect:ident, $implied:literal] $(+ $extra:tt)*,
     $units:literal units in $registers:ident, $(Dot<$kr:literal> = $dot:path),+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct $name(fearless_simd::$level);

        impl $name {
            fn new() -> Option<Self> {
                let level = $crate::arch::x86::target::$detect();
                level$(.filter(|_| is_x86_feature_detected!($extra)))*.map(Self)
            }
        }

        impl $crate::simd::target::Target for $name {
            type S = fearless_simd::$level;
            type Unit = $registers::Unit;
            const REGISTER_UNITS: usize = $units;

            #[inline(always)]
            fn simd(self) -> Self::S {
                self.0
            }

            #[inline(always)]
            fn level(self) -> $crate::arch::Level {
                $crate::arch::Level::$level(self.0)
            }

            #[inline(always)]
            fn vectorize<R>(self, f: impl FnOnce() -> R) -> R {
                #[inline(never)]
                #[target_feature(enable = $implied)]
                $(#[target_feature(enable = $extra)])*
                fn with_features<R>(f: impl FnOnce() -> R) -> R {
                    // This compiles only if every feature of the level is enabled here. With one
                    // missing, none of its methods would be inlined, and products run at half speed.
                    #[cfg(test)]
                    let _ = fearless_simd::$level::assume_supported();
                    f()
                }
                // SAFETY: `new` found the level, as `$detect` argues, and each of the extra features.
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

            #[inline(always)]
            fn split(self, weights: Self::Unit) -> [Self::Unit; 2] {
                // SAFETY: the target has these registers.
                unsafe { $registers::split(weights) }
            }
        }

        $(impl $crate::simd::target::Dot<$kr> for $name {
            #[inline(always)]
            fn add(self, sums: Self::Unit, a: Self::Unit, weights: Self::Unit) -> Self::Unit {
                // SAFETY: the target has the function's features.
                unsafe { $dot(sums, a, weights) }
            }
        })+
    };
}
pub(super) use target;

/// Makes a target its own `Kernels<$kr>`, which pack by `$pack`.
macro_rules! kernels {
    ($name:ident: Kernels<$kr:literal>, $pack:path) => {
        impl $crate::arch::Kernels<$kr> for $name {
            type Target = Self;
            const WINOGRAD: bool = true;

            fn detect() -> Option<Self> {
                Self::new()
            }

            fn target(self) -> Self {
                self
            }

            fn pack(
                self,
                packing: &mut $crate::gemm::tile::Packing,
            ) -> $crate::error::Result<Box<dyn $crate::gemm::tile::Packed>> {
                $pack(self, packing)
            }
        }
    };
}
pub(super) use kernels;
