//! `NEON-dotprod`: dot products and a tile on `sdot`.

use std::arch::aarch64::*;
use std::arch::asm;

use super::target::target;
use super::tile::{RowSums, read, tile};
use crate::arch::portable::AtBaseline;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch};
use crate::simd::{LANES, four, unroll};

target! {
    /// NEON with `sdot`, which is signed on both sides.
    Dotprod: "dotprod", "sdot", OFFSET 128, Sdot
}
tile!(Sdot(Dotprod): "neon sdot", sdot, MR 4, KR 4, K_STEP 16, OFFSET 128);

/// `sdot` is signed on both sides, so this multiplies `a - 128`.
///
/// # Safety
/// As [`Microkernel::multiply`], on a CPU with the instruction.
#[inline(always)]
unsafe fn sdot<const R: usize>(
    rows: [*const u8; R],
    panel: Panel<()>,
    next: Prefetch,
    mut sums: [RowSums; R],
) -> [RowSums; R] {
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn by_lane<const LANE: usize>(
        mut sum: int32x4_t,
        weights: int8x16_t,
        a: uint8x16_t,
    ) -> int32x4_t {
        // SAFETY: the feature has the instruction, which touches only the named registers.
        unsafe {
            asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
                inout(vreg) sum,
                in(vreg) weights,
                in(vreg) a,
                const LANE,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }
    // SAFETY: the panel and every row reach `k + 16`, and the CPU has the instruction.
    unsafe {
        for k in (0..panel.depth).step_by(16) {
            next.prefetch::<R>(k / 4);
            let mut a = [vdupq_n_u8(0); R];
            unroll!(r < R => a[r] = veorq_u8(read(rows[r], k), vdupq_n_u8(128)));
            macro_rules! lanes {
                ($($lane:literal)+) => {$(
                    let weights: [int8x16_t; 4] = read(panel.bytes.as_ptr(), (k + 4 * $lane) * LANES);
                    unroll!(r < R => sums[r] = four!(|i| by_lane::<$lane>(sums[r][i], weights[i], a[r])));
                )+};
            }
            lanes!(0 1 2 3);
        }
    }
    sums
}
