//! `AVX512-BW`: products of pairs, and the grouped tile, at 512 bits.
//!
//! Scratch registers are typed variables. Given `_`, LLVM misprints those from zmm16 on.

use std::arch::asm;
use std::arch::x86_64::*;

use super::grouped::{self, CHUNK, Steps};
use super::target::{kernels, target};
use super::zmm::{self, Unit};

target! {
    /// 512-bit products with no VNNI, and AVX2 for everything else.
    Skylake: Avx2 + "avx512f" + "avx512bw" + "avx512vl", 32 units in zmm, Dot<2> = pairs
}
kernels!(Skylake: Kernels<2>, grouped::pack);

#[inline]
#[target_feature(enable = "avx512bw")]
fn pairs(mut sums: Unit, a: Unit, weights: Unit) -> Unit {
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

impl Steps for Skylake {
    const NAME: &str = "avx512 grouped";
    const MR: usize = 6;
    type Held = [__m512i; 2];

    #[inline]
    #[target_feature(enable = "avx512bw")]
    unsafe fn one_quad<const ROW: usize, const Q: usize>(
        sums: &mut __m512i,
        quads: *const i32,
        weights: __m512i,
    ) {
        let _x: __m512i;
        // SAFETY: the instructions are AVX512-BW's, and touch only the named registers and the quad.
        unsafe {
            asm!(
                "vpbroadcastd {x}, [{quads} + {quad}]",
                "vpmaddubsw {x}, {x}, {weights}",
                "vpmaddwd {x}, {x}, {ones}",
                "vpaddd {sums}, {sums}, {x}",
                sums = inout(zmm_reg) *sums,
                x = out(zmm_reg) _x,
                quads = in(reg) quads,
                quad = const ROW * CHUNK + 4 * Q,
                weights = in(zmm_reg) weights,
                ones = in(zmm_reg) _mm512_set1_epi16(1),
                options(readonly, nostack, preserves_flags),
            );
        }
    }

    #[inline]
    #[target_feature(enable = "avx512bw")]
    unsafe fn two_quads<const ROW: usize, const Q: usize>(
        sums: &mut __m512i,
        quads: *const i32,
        [w0, w1]: Self::Held,
        _: *const u8,
    ) {
        let (_x, _y): (__m512i, __m512i);
        // SAFETY: the instructions are AVX512-BW's, and touch only the named registers and the quads.
        unsafe {
            asm!(
                "vpbroadcastd {x}, [{quads} + {quad}]",
                "vpbroadcastd {y}, [{quads} + {quad} + 4]",
                "vpmaddubsw {x}, {x}, {w0}",
                "vpmaddubsw {y}, {y}, {w1}",
                "vpaddw {x}, {x}, {y}",
                "vpmaddwd {x}, {x}, {ones}",
                "vpaddd {sums}, {sums}, {x}",
                sums = inout(zmm_reg) *sums,
                x = out(zmm_reg) _x,
                y = out(zmm_reg) _y,
                quads = in(reg) quads,
                quad = const ROW * CHUNK + 4 * Q,
                w0 = in(zmm_reg) w0,
                w1 = in(zmm_reg) w1,
                ones = in(zmm_reg) _mm512_set1_epi16(1),
                options(readonly, nostack, preserves_flags),
            );
        }
    }
}
