//! `AVX2`: products of pairs, and the grouped tile, at 256 bits.

use std::arch::asm;
use std::arch::x86_64::*;

use super::grouped::{self, CHUNK, QUAD, SplitSums, Steps};
use super::target::{kernels, target};
use super::ymm::{self, Unit};
use crate::error::Result;
use crate::gemm::tile::{Packed, Packing};

target! {
    /// AVX2.
    Haswell: Avx2, 8 units in ymm, Dot<2> = pairs
}
kernels!(Haswell: Kernels<2>, pack);

fn pack(target: Haswell, packing: &mut Packing) -> Result<Box<dyn Packed>> {
    if grouped::has_one_multiplier() {
        grouped::pack(SplitSums(target), packing)
    } else {
        grouped::pack(target, packing)
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn pairs(mut sums: Unit, a: Unit, weights: Unit) -> Unit {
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

impl Steps for Haswell {
    const NAME: &str = "avx2 grouped";
    const MR: usize = 4;
    /// There is no register left for the fourth.
    type Held = [__m256i; 3];

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn one_quad<const ROW: usize, const Q: usize>(
        sums: &mut [__m256i; 2],
        quads: *const i32,
        weights: [__m256i; 2],
    ) {
        let [left, right] = sums;
        // SAFETY: the instructions are AVX2's, and touch only the named registers and the quad.
        unsafe {
            asm!(
                "vpbroadcastd {y}, [{quads} + {quad}]",
                "vpmaddubsw {x}, {y}, {w0}",
                "vpmaddubsw {y}, {y}, {w1}",
                "vpmaddwd {x}, {x}, {ones}",
                "vpmaddwd {y}, {y}, {ones}",
                "vpaddd {left}, {left}, {x}",
                "vpaddd {right}, {right}, {y}",
                left = inout(ymm_reg) *left,
                right = inout(ymm_reg) *right,
                x = out(ymm_reg) _,
                y = out(ymm_reg) _,
                quads = in(reg) quads,
                quad = const ROW * CHUNK + 4 * Q,
                w0 = in(ymm_reg) weights[0],
                w1 = in(ymm_reg) weights[1],
                ones = in(ymm_reg) _mm256_set1_epi16(1),
                options(readonly, nostack, preserves_flags),
            );
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn two_quads<const ROW: usize, const Q: usize>(
        sums: &mut [__m256i; 2],
        quads: *const i32,
        [w0, w1, w2]: Self::Held,
        weights: *const u8,
    ) {
        let [left, right] = sums;
        // SAFETY: the instructions are AVX2's, and touch only the named registers and the quads.
        unsafe {
            asm!(
                "vpbroadcastd {y}, [{quads} + {quad}]",
                "vpbroadcastd {v}, [{quads} + {quad} + 4]",
                "vpmaddubsw {x}, {y}, {w0}",
                "vpmaddubsw {u}, {v}, {w2}",
                "vpmaddubsw {y}, {y}, {w1}",
                "vpmaddubsw {v}, {v}, [{weights} + {w3}]",
                "vpaddw {x}, {x}, {u}",
                "vpaddw {y}, {y}, {v}",
                "vpmaddwd {x}, {x}, {ones}",
                "vpmaddwd {y}, {y}, {ones}",
                "vpaddd {left}, {left}, {x}",
                "vpaddd {right}, {right}, {y}",
                left = inout(ymm_reg) *left,
                right = inout(ymm_reg) *right,
                x = out(ymm_reg) _,
                y = out(ymm_reg) _,
                u = out(ymm_reg) _,
                v = out(ymm_reg) _,
                quads = in(reg) quads,
                quad = const ROW * CHUNK + 4 * Q,
                weights = in(reg) weights,
                w0 = in(ymm_reg) w0,
                w1 = in(ymm_reg) w1,
                w2 = in(ymm_reg) w2,
                w3 = const Q * QUAD + 96,
                ones = in(ymm_reg) _mm256_set1_epi16(1),
                options(readonly, nostack, preserves_flags),
            );
        }
    }
}
