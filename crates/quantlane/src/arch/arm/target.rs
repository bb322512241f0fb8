//! Declares an instruction set beyond NEON. Its instructions have no stable intrinsics, so each is
//! one line of assembly.

use std::arch::aarch64::int32x4_t;

use fearless_simd::prelude::*;

use crate::arch::{Arch, Baseline, Native};
use crate::simd::Ints;

/// Declares the set that has `$feature`, whose dot product is `$instruction` of `code - $offset`,
/// and which packs for `$tile`.
macro_rules! target {
    ($(#[$doc:meta])* $name:ident: $feature:tt, $instruction:literal, OFFSET $offset:literal, $tile:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct $name(());

        impl $crate::arch::Kernels<4> for $name {
            type Target = AtBaseline<Self>;

            fn detect() -> Option<Self> {
                std::arch::is_aarch64_feature_detected!($feature).then_some(Self(()))
            }

            fn target(self) -> Self::Target {
                AtBaseline(self)
            }

            fn pack(
                self,
                packing: &mut $crate::gemm::tile::Packing,
            ) -> $crate::error::Result<Box<dyn $crate::gemm::tile::Packed>> {
                packing.boxed($tile(AtBaseline(self)))
            }
        }

        impl $crate::arch::portable::Extension for $name {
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

        impl $crate::simd::target::Dot<4> for AtBaseline<$name> {
            const OFFSET: u8 = $offset;

            #[inline(always)]
            fn add(self, sums: Self::Unit, a: Self::Unit, weights: Self::Unit) -> Self::Unit {
                use $crate::arch::arm::target::{registers, unit};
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
                unit(four!(|i| unsafe { add(sums[i], a[i], weights[i]) }))
            }
        }
    };
}
pub(super) use target;

/// A unit's registers.
#[inline(always)]
pub(super) fn registers(unit: Ints<Baseline>) -> [int32x4_t; 4] {
    bytemuck::cast(unit.to_array())
}

/// The inverse of [`registers`].
#[inline(always)]
pub(super) fn unit(registers: [int32x4_t; 4]) -> Ints<Baseline> {
    Ints::load_array(Native::baseline(), bytemuck::cast(registers))
}
