//! `NEON`: the portable target, with the [pairwise](crate::arch::pairwise) tile.

use std::arch::aarch64::*;

use super::tile::{RowSums, accumulate};
use crate::arch::Kernels;
use crate::arch::pairwise::{Pairwise, Quarter};
use crate::arch::portable::{AtBaseline, Portable};
use crate::error::Result;
use crate::gemm::tile::{Packed, Packing};

/// Any 64-bit Arm CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon;

impl Kernels<2> for Neon {
    type Target = AtBaseline<Portable>;
    const WINOGRAD: bool = true;

    fn detect() -> Option<Self> {
        Some(Self)
    }

    fn target(self) -> Self::Target {
        Portable.target()
    }

    fn pack(self, packing: &mut Packing) -> Result<Box<dyn Packed>> {
        packing.boxed(Pairwise(self.target()))
    }
}

/// Row `$row`, which is in the register of that number, times the columns in v4 to v7. Each has a register for its
/// products, and one for its sums.
macro_rules! row {
    ($row:literal: $($column:literal $products:literal $sums:literal),+) => {
        concat!(
            ".if {R} > ", $row, "\n",
            $("smull v", $products, ".8h, v", $row, ".8b, v", $column, ".8b\n",)+
            ".if {SINGLY}\n",
            $("sadalp v", $sums, ".4s, v", $products, ".8h\n",)+
            $("smull2 v", $products, ".8h, v", $row, ".16b, v", $column, ".16b\n",)+
            ".else\n",
            $("smlal2 v", $products, ".8h, v", $row, ".16b, v", $column, ".16b\n",)+
            ".endif\n",
            $("sadalp v", $sums, ".4s, v", $products, ".8h\n",)+
            ".endif",
        )
    };
}

impl Quarter for Portable {
    #[inline(always)]
    unsafe fn quarter<const R: usize, const SINGLY: bool>(
        self,
        rows: *const u8,
        columns: *const u8,
        depth: usize,
    ) -> [[i32; 4]; R] {
        // SAFETY: the caller's contract covers each load, and the target has NEON.
        unsafe {
            let mut sums: [RowSums; 4] = [[vdupq_n_s32(0); 4]; 4];
            accumulate!(sums, rows, columns, depth, [
                "/* hot loop: plain tile {R} {SINGLY} */",
                "ldp q4, q5, [{columns}]",
                "ldr q0, [{rows}]",
                "ldp q6, q7, [{columns}, #32]",
                ".if {R} > 1", "ldr q1, [{rows}, #16]", ".endif",
                ".if {R} > 2", "ldp q2, q3, [{rows}, #32]", ".endif",
                "add {rows}, {rows}, #64",
                "add {columns}, {columns}, #256",
                "cmp {rows}, {end}",
                row!(0: 4 8 16, 5 9 17, 6 10 18, 7 11 19),
                row!(1: 4 12 20, 5 13 21, 6 14 22, 7 15 23),
                row!(2: 4 8 24, 5 9 25, 6 10 26, 7 11 27),
                row!(3: 4 12 28, 5 13 29, 6 14 30, 7 15 31)
            ],
                SINGLY = const SINGLY as u8,
                out("v8") _, out("v9") _, out("v10") _, out("v11") _, out("v12") _, out("v13") _, out("v14") _, out("v15") _,
            );
            std::array::from_fn(|r| {
                let [a, b, c, d] = sums[r];
                bytemuck::cast(vpaddq_s32(vpaddq_s32(a, b), vpaddq_s32(c, d)))
            })
        }
    }
}
