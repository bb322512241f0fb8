//! `NEON-32`: its detection, and the loop of the [pairwise](crate::arch::pairwise) tile.

use std::ffi::c_ulong;

use super::assembly;
use crate::arch::packed_rows::GROUP;
use crate::arch::pairwise::{Pairwise, Quarter};
use crate::arch::portable::{AtBaseline, Extension};
use crate::arch::{Kernels, Level};
use crate::error::Result;
use crate::gemm::tile::{Packed, Packing};

/// Holding one proves that the CPU has NEON.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon32 {
    has_fma: bool,
}

impl Neon32 {
    /// Whether it has VFPv4, which the Cortex-A8 and A9 lack.
    pub(super) fn has_fma(self) -> bool {
        self.has_fma
    }
}

impl Kernels<2> for Neon32 {
    type Target = AtBaseline<Self>;

    /// Asks Linux, since `is_arm_feature_detected` is not stable either.
    fn detect() -> Option<Self> {
        const AT_HWCAP: c_ulong = 16;
        const HWCAP_NEON: c_ulong = 1 << 12;
        const HWCAP_VFPV4: c_ulong = 1 << 16;
        unsafe extern "C" {
            safe fn getauxval(key: c_ulong) -> c_ulong;
        }
        let features = getauxval(AT_HWCAP);
        (features & HWCAP_NEON != 0).then_some(Self {
            has_fma: features & HWCAP_VFPV4 != 0,
        })
    }

    fn target(self) -> Self::Target {
        AtBaseline(self)
    }

    fn pack(self, packing: &mut Packing) -> Result<Box<dyn Packed>> {
        packing.boxed(Pairwise(self.target()))
    }
}

impl Extension for Neon32 {
    #[inline(always)]
    fn level(self) -> Level {
        Level::Neon32(self)
    }

    #[inline(never)]
    fn vectorize<R>(self, f: impl FnOnce() -> R) -> R {
        f()
    }
}

/// Loads two columns into q2 and q3, and multiplies them by the rows in q0 and q1. Each product has its row, its
/// halves of that and of its column, a register of its own, and one for its sums.
macro_rules! two_columns {
    ($load:literal, $($row:literal: $a:literal $b:literal $c:literal $d:literal $products:literal $sums:literal),+) => {
        concat!(
            $load, "\n",
            $(".if {R} > ", $row, "\nvmull.s8 q", $products, ", d", $a, ", d", $c, "\n.endif\n",)+
            $(
                ".if {R} > ", $row, "\n.if {SINGLY}\n",
                "vpadal.s16 q", $sums, ", q", $products, "\nvmull.s8 q", $products, ", d", $b, ", d", $d, "\n",
                ".else\nvmlal.s8 q", $products, ", d", $b, ", d", $d, "\n.endif\n.endif\n",
            )+
            $(".if {R} > ", $row, "\nvpadal.s16 q", $sums, ", q", $products, "\n.endif\n",)+
        )
    };
}

impl Quarter for Neon32 {
    /// There are registers for two rows at a time.
    #[inline(always)]
    unsafe fn quarter<const R: usize, const SINGLY: bool>(
        self,
        rows: *const u8,
        columns: *const u8,
        depth: usize,
    ) -> [[i32; 4]; R] {
        let mut sums = [[0; 4]; GROUP];
        for pair in 0..R.div_ceil(2) {
            // SAFETY: the caller's contract covers each load, since a single row is an even one of its group. It stores
            // two rows of sums, and restores q4 to q7.
            unsafe {
                assembly!([
                    "vpush {{d8-d15}}",
                    ".irp sums, q8, q9, q10, q11, q12, q13, q14, q15", "vmov.i32 \\sums, #0", ".endr",
                    "2:",
                    "vld1.8 {{d0-d3}}, [r1]",
                    two_columns!("vld1.8 {{d4-d7}}, [r2]!", 0: 0 1 4 5 4 8, 0: 0 1 6 7 5 9, 1: 2 3 4 5 6 12, 1: 2 3 6 7 7 13),
                    two_columns!("vld1.8 {{d4-d7}}, [r2]", 0: 0 1 4 5 4 10, 0: 0 1 6 7 5 11, 1: 2 3 4 5 6 14, 1: 2 3 6 7 7 15),
                    "add r1, r1, #64",
                    "add r2, r2, #224",
                    "subs r3, r3, #16",
                    "bne 2b",
                    "vpadd.i32 d0, d16, d17", "vpadd.i32 d1, d18, d19", "vpadd.i32 d2, d20, d21", "vpadd.i32 d3, d22, d23",
                    "vpadd.i32 d4, d24, d25", "vpadd.i32 d5, d26, d27", "vpadd.i32 d6, d28, d29", "vpadd.i32 d7, d30, d31",
                    "vpadd.i32 d0, d0, d1", "vpadd.i32 d1, d2, d3", "vpadd.i32 d2, d4, d5", "vpadd.i32 d3, d6, d7",
                    "vst1.32 {{d0-d3}}, [r0]",
                    "vpop {{d8-d15}}",
                ],
                    R = const R,
                    SINGLY = const SINGLY as u8,
                    in("r0") sums[2 * pair..].as_mut_ptr(),
                    in("r1") rows.add(32 * pair),
                    in("r2") columns,
                    in("r3") depth,
                );
            }
        }
        std::array::from_fn(|r| sums[r])
    }
}
