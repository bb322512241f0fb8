//! `NEON-i8mm`: dot products on `usdot`, and a tile on `usmmla`.

use std::arch::aarch64::*;
use std::arch::asm;

use super::target::target;
use super::tile::{RowSums, accumulate, tile};
use crate::arch::portable::AtBaseline;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch};
use crate::simd::{four, unroll};

target! {
    /// NEON with `usdot` and `usmmla`.
    I8mm: "i8mm", "usdot", OFFSET 0, Mmla
}
tile!(Mmla(I8mm): "neon usmmla", mmla, KR 8, OFFSET 0, 8 => 8, |codes| codes);

/// Loads two pairs of columns, and multiplies each by both pairs of rows.
#[rustfmt::skip]
macro_rules! columns {
    ($offset:literal, $a:literal $upper_a:literal $lower_a:literal, $b:literal $upper_b:literal $lower_b:literal) => {
        concat!(
            "ldp q", $a, ", q", $b, ", [{columns}, #128 * \\half + ", $offset, "]\n",
            "usmmla v", $upper_a, ".4s, v0.16b, v", $a, ".16b\n",
            "usmmla v", $upper_b, ".4s, v0.16b, v", $b, ".16b\n",
            ".if {R} > 2\n",
            "usmmla v", $lower_a, ".4s, v1.16b, v", $a, ".16b\n",
            "usmmla v", $lower_b, ".4s, v1.16b, v", $b, ".16b\n",
            ".endif",
        )
    };
}

/// `usmmla` multiplies two rows by two columns, eight deep. A single row goes with whatever follows it in its group.
///
/// # Safety
/// As [`Microkernel::multiply`], on a CPU with the instruction and for a depth above 0.
#[inline(always)]
unsafe fn mmla<const R: usize>(
    rows: *const u8,
    panel: Panel<()>,
    next: Prefetch,
    mut sums: [RowSums; 4],
) -> [RowSums; 4] {
    let (ahead, pace) = next.every(4);
    // SAFETY: the caller's contract covers each load, and the instruction.
    unsafe {
        // For each pair of rows and of columns: two sums of the first row, then two of the second.
        let mut squares = [[vdupq_n_s32(0); 4]; 4];
        accumulate!(squares, rows, panel.bytes.as_ptr(), panel.depth, [
            "/* hot loop: usmmla tile {R} */",
            ".arch_extension i8mm",
            ".irp half, 0, 1",
            ".if {R} > 2", "ldp q0, q1, [{rows}, #32 * \\half]", ".else", "ldr q0, [{rows}, #32 * \\half]", ".endif",
            columns!(0, 4 16 24, 5 17 25),
            columns!(32, 6 18 26, 7 19 27),
            columns!(64, 4 20 28, 5 21 29),
            columns!(96, 6 22 30, 7 23 31),
            ".endr",
            "add {rows}, {rows}, #64",
            "add {columns}, {columns}, #256",
            ".if {R} > 1", "prfm pldl2keep, [{ahead}]", "add {ahead}, {ahead}, {pace}", ".endif",
            "cmp {rows}, {end}"
        ],
            ahead = inout(reg) ahead => _,
            pace = in(reg) pace,
        );
        let squares: [[int64x2_t; 8]; 2] = bytemuck::cast(squares);
        unroll!(r < R => sums[r] = four!(|i| {
            let (left, right) = (squares[r / 2][2 * i], squares[r / 2][2 * i + 1]);
            let own = if r.is_multiple_of(2) { vzip1q_s64(left, right) } else { vzip2q_s64(left, right) };
            vaddq_s32(sums[r][i], vreinterpretq_s32_s64(own))
        }));
    }
    sums
}
