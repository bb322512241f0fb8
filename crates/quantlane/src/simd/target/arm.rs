//! The 64-bit Arm targets beyond NEON. Their instructions have no stable intrinsics.

use std::arch::aarch64::int32x4_t;
use std::arch::{asm, is_aarch64_feature_detected};

use fearless_simd::prelude::*;

use super::{Dot, Target, at_baseline};
use crate::simd::{Baseline, Ints, Level, baseline};

macro_rules! target {
    ($(#[$doc:meta])* $name:ident: $feature:tt, $instruction:literal, $offset:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct $name(());

        impl $name {
            pub(crate) fn detect() -> Option<Self> {
                is_aarch64_feature_detected!($feature).then_some(Self(()))
            }
        }

        impl Target for $name {
            at_baseline!();

            #[inline(always)]
            fn vectorize<R>(self, f: impl FnOnce() -> R) -> R {
                #[inline(never)]
                #[target_feature(enable = $feature)]
                fn with_features<R>(f: impl FnOnce() -> R) -> R {
                    f()
                }
                // SAFETY: `detect` found the feature.
                unsafe { with_features(f) }
            }
        }

        impl Dot<4> for $name {
            const OFFSET: u8 = $offset;

            #[inline(always)]
            fn add(self, sums: Self::Unit, a: Self::Unit, weights: Self::Unit) -> Self::Unit {
                #[inline]
                #[target_feature(enable = $feature)]
                fn add(mut sums: int32x4_t, a: int32x4_t, weights: int32x4_t) -> int32x4_t {
                    // SAFETY: the feature has the instruction, which touches only these registers.
                    unsafe {
                        asm!(
                            concat!($instruction, " {:v}.4s, {:v}.16b, {:v}.16b"),
                            inout(vreg) sums,
                            in(vreg) a,
                            in(vreg) weights,
                            options(pure, nomem, nostack, preserves_flags),
                        );
                    }
                    sums
                }
                let [sums, a, weights] = [registers(sums), registers(a), registers(weights)];
                // SAFETY: `detect` found the feature.
                unit(crate::simd::four!(|i| unsafe { add(sums[i], a[i], weights[i]) }))
            }
        }
    };
}

target! {
    /// NEON with `sdot`, which is signed on both sides.
    Dotprod: "dotprod", "sdot", 128
}
target! {
    /// NEON with `usdot` and `usmmla`.
    I8mm: "i8mm", "usdot", 0
}

/// A unit's registers.
#[inline(always)]
pub(crate) fn registers(unit: Ints<Baseline>) -> [int32x4_t; 4] {
    bytemuck::cast(unit.to_array())
}

/// The inverse of [`registers`].
#[inline(always)]
pub(crate) fn unit(registers: [int32x4_t; 4]) -> Ints<Baseline> {
    Ints::load_array(baseline(), bytemuck::cast(registers))
}
