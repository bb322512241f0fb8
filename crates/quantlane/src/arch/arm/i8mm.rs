//! `NEON-i8mm`: dot products on `usdot`, and a tile on `usmmla`.

use std::arch::aarch64::*;
use std::arch::asm;

use super::target::target;
use super::tile::{RowSums, read, tile};
use crate::arch::portable::AtBaseline;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch};
use crate::simd::{LANES, four, unroll};

target! {
    /// NEON with `usdot` and `usmmla`.
    I8mm: "i8mm", "usdot", OFFSET 0, Mmla
}
tile!(Mmla(I8mm): "neon usmmla", mmla, MR 4, KR 8, K_STEP 8, OFFSET 0);

/// `usmmla` multiplies two rows by two columns, eight deep. An odd row is paired with itself.
///
/// # Safety
/// As [`Microkernel::multiply`], on a CPU with the instruction.
#[inline(always)]
unsafe fn mmla<const R: usize>(
    rows: [*const u8; R],
    panel: Panel<()>,
    next: Prefetch,
    mut sums: [RowSums; R],
) -> [RowSums; R] {
    #[inline]
    #[target_feature(enable = "i8mm")]
    fn square(mut sum: int32x4_t, a: uint8x16_t, weights: int8x16_t) -> int32x4_t {
        // SAFETY: the feature has the instruction, which touches only the named registers.
        unsafe {
            asm!(
                "usmmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sum,
                in(vreg) a,
                in(vreg) weights,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }
    // SAFETY: the panel and every row reach `k + 8`, and the CPU has the instruction.
    unsafe {
        // For each pair of rows and of columns: two sums of the first row, then two of the second.
        let mut squares = [[vdupq_n_s32(0); LANES / 2]; 2];
        for k in (0..panel.depth).step_by(8) {
            next.prefetch::<R>(k / 4);
            let weights: [int8x16_t; LANES / 2] = read(panel.bytes.as_ptr(), k * LANES);
            unroll!(pair < R.div_ceil(2) => {
                let a = vcombine_u8(read(rows[2 * pair], k), read(rows[(2 * pair + 1).min(R - 1)], k));
                unroll!(i < LANES / 2 => squares[pair][i] = square(squares[pair][i], a, weights[i]));
            });
        }
        unroll!(r < R => sums[r] = four!(|i| {
            let left = vreinterpretq_s64_s32(squares[r / 2][2 * i]);
            let right = vreinterpretq_s64_s32(squares[r / 2][2 * i + 1]);
            let own = if r.is_multiple_of(2) { vzip1q_s64(left, right) } else { vzip2q_s64(left, right) };
            vaddq_s32(sums[r][i], vreinterpretq_s32_s64(own))
        }));
    }
    sums
}
