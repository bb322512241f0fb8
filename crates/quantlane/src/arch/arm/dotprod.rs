//! `NEON-dotprod`: dot products and a tile on `sdot`.

use std::arch::aarch64::*;
use std::arch::asm;

use super::target::target;
use super::tile::{RowSums, accumulate, tile};
use crate::arch::packed_rows::to_signed;
use crate::arch::portable::AtBaseline;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch};
use crate::simd::{four, unroll};

target! {
    /// NEON with `sdot`, which is signed on both sides.
    Dotprod: "dotprod", "sdot", OFFSET 128, Sdot
}
tile!(Sdot(Dotprod): "neon sdot", sdot, KR 4, OFFSET 128, 16 => 16, to_signed);

/// Four columns' `$weights` times one lane of each row. The `$next` load goes behind the first product, where a core
/// that runs in order has time for it.
macro_rules! columns {
    ($weights:literal, $first:literal $($row:literal $sums:literal)+, $next:literal) => {
        concat!(
            "sdot v", $first, ".4s, v", $weights, ".16b, v0.4b[\\lane]\n", $next, "\n",
            $(".if {R} > ", $row, "\nsdot v", $sums, ".4s, v", $weights, ".16b, v", $row, ".4b[\\lane]\n.endif\n",)+
        )
    };
}

/// A Cortex-A55 loads two single registers sooner than a pair, and a Neoverse N1 the reverse. This mix suits both.
///
/// # Safety
/// As [`Microkernel::multiply`], on a CPU with the instruction and for a depth above 0.
#[inline(always)]
unsafe fn sdot<const R: usize>(
    rows: *const u8,
    panel: Panel<()>,
    next: Prefetch,
    mut sums: [RowSums; 4],
) -> [RowSums; 4] {
    let (ahead, pace) = next.every(4);
    // SAFETY: the caller's contract covers each load, and the instruction.
    unsafe {
        accumulate!(sums, rows, panel.bytes.as_ptr(), panel.depth, [
            "/* hot loop: sdot tile {R} */",
            ".arch_extension dotprod",
            "ldr q4, [{columns}]",
            "ldr q0, [{rows}]",
            ".if {R} > 1", "ldr q1, [{rows}, #16]", "add {ahead}, {ahead}, {pace}", ".endif",
            ".if {R} > 2", "ldp q2, q3, [{rows}, #32]", ".endif",
            "add {rows}, {rows}, #64",
            "cmp {rows}, {end}",
            ".irp lane, 0, 1, 2, 3",
            columns!(4, 16 1 20 2 24 3 28, "ldr q5, [{columns}, #64 * \\lane + 16]"),
            columns!(5, 17 1 21 2 25 3 29, "ldr q6, [{columns}, #64 * \\lane + 32]"),
            columns!(6, 18 1 22 2 26 3 30, "ldr q7, [{columns}, #64 * \\lane + 48]"),
            columns!(7, 19 1 23 2 27 3 31, ".if \\lane < 3\nldr q4, [{columns}, #64 * \\lane + 64]\n.endif"),
            ".endr",
            "add {columns}, {columns}, #256",
            ".if {R} > 1", "prfm pldl2keep, [{ahead}]", ".endif"
        ],
            ahead = inout(reg) ahead => _,
            pace = in(reg) pace,
        );
    }
    sums
}
