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
            const SLIDES: bool = true;

            /// In assembly, by halves of a unit: the compiler loads whole ones early, and spills.
            #[inline(always)]
            fn slide(self, sums: [Self::Unit; 4], activations: &[[u8; 64]; 6], weights: &[[u8; 64]; 3]) -> [Self::Unit; 4] {
                use $crate::arch::arm::target::{dots, registers, unit};
                let mut sums = four!(|r| registers(sums[r]));
                // SAFETY: `detect` found the feature, and the loads are of the operands' own bytes.
                unroll!(half < 2 => unsafe {
                    asm!(
                        concat!(".arch_extension ", $feature),
                        "ldp q0, q1, [{weights}]",
                        "ldp q6, q7, [{codes}]",
                        "ldp q2, q3, [{weights}, #64]",
                        "ldp q8, q9, [{codes}, #64]",
                        "ldp q4, q5, [{weights}, #128]",
                        dots!($instruction, 6 7: a b 0 1),
                        "ldp q6, q7, [{codes}, #128]",
                        dots!($instruction, 8 9: c d 0 1, a b 2 3),
                        "ldp q8, q9, [{codes}, #192]",
                        dots!($instruction, 6 7: e f 0 1, c d 2 3, a b 4 5),
                        "ldp q6, q7, [{codes}, #256]",
                        dots!($instruction, 8 9: g h 0 1, e f 2 3, c d 4 5),
                        "ldp q8, q9, [{codes}, #320]",
                        dots!($instruction, 6 7: g h 2 3, e f 4 5),
                        dots!($instruction, 8 9: g h 4 5),
                        codes = in(reg) activations.as_flattened()[32 * half..].as_ptr(),
                        weights = in(reg) weights.as_flattened()[32 * half..].as_ptr(),
                        a = inout(vreg) sums[0][2 * half], b = inout(vreg) sums[0][2 * half + 1],
                        c = inout(vreg) sums[1][2 * half], d = inout(vreg) sums[1][2 * half + 1],
                        e = inout(vreg) sums[2][2 * half], f = inout(vreg) sums[2][2 * half + 1],
                        g = inout(vreg) sums[3][2 * half], h = inout(vreg) sums[3][2 * half + 1],
                        out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _,
                        out("v5") _, out("v6") _, out("v7") _, out("v8") _, out("v9") _,
                        options(readonly, nostack, preserves_flags),
                    );
                });
                four!(|r| unit(sums[r]))
            }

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

/// The codes in two registers, times each pair of registers of weights, into the pair of sums before it.
#[rustfmt::skip]
macro_rules! dots {
    ($dot:literal, $x:literal $y:literal: $($a:ident $b:ident $u:literal $v:literal),+) => {
        concat!($(
            $dot, " {", stringify!($a), ":v}.4s, v", $x, ".16b, v", $u, ".16b\n",
            $dot, " {", stringify!($b), ":v}.4s, v", $y, ".16b, v", $v, ".16b\n",
        )+)
    };
}
pub(super) use dots;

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
