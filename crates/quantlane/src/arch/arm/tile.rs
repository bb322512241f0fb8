//! What the Arm tiles share. Their loops are in assembly, so that no compiler moves a load or spills a sum.

use std::arch::aarch64::int32x4_t;

/// One row's sums.
pub(super) type RowSums = [int32x4_t; 4];

/// Repeats the `$line`s, which must end with the flags of `cmp {rows}, {end}`, for each 16 of a `$depth` above 0.
///
/// The `$sums` are in v16 to v31, and v0 to v7 are free. `{R}` is the height of the tile.
macro_rules! accumulate {
    ($sums:ident, $rows:expr, $columns:expr, $depth:expr, [$($line:expr),+], $($operands:tt)*) => {
        std::arch::asm!(
            "2:",
            $($line,)+
            "b.ne 2b",
            R = const R,
            rows = inout(reg) $rows => _,
            end = in(reg) $rows.wrapping_add($crate::arch::packed_rows::GROUP * $depth),
            columns = inout(reg) $columns => _,
            $($operands)*
            out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _, out("v5") _, out("v6") _, out("v7") _,
            inout("v16") $sums[0][0], inout("v17") $sums[0][1], inout("v18") $sums[0][2], inout("v19") $sums[0][3],
            inout("v20") $sums[1][0], inout("v21") $sums[1][1], inout("v22") $sums[1][2], inout("v23") $sums[1][3],
            inout("v24") $sums[2][0], inout("v25") $sums[2][1], inout("v26") $sums[2][2], inout("v27") $sums[2][3],
            inout("v28") $sums[3][0], inout("v29") $sums[3][1], inout("v30") $sums[3][2], inout("v31") $sums[3][3],
            options(readonly, nostack),
        )
    };
}
pub(super) use accumulate;

/// Declares `$set`'s tile of four rows by one unit, whose loop is `$function`. The rest says how its rows are packed.
macro_rules! tile {
    ($name:ident($set:ty): $text:literal, $function:ident, KR $kr:literal, OFFSET $offset:literal, $($rows:tt)+) => {
        #[derive(Clone, Copy)]
        struct $name(AtBaseline<$set>);

        impl $crate::gemm::tile::Tile for $name {
            const NAME: &str = $text;
            const K_STEP: usize = 16;
            const KR: usize = $kr;

            $crate::arch::packed_rows::packs_rows!($($rows)+);
        }

        impl Microkernel for $name {
            type Target = AtBaseline<$set>;
            type Metadata = ();
            const MR: usize = $crate::arch::packed_rows::GROUP;
            const NR: usize = $crate::simd::LANES;
            const OFFSET: u8 = $offset;

            #[inline(always)]
            fn target(self) -> Self::Target {
                self.0
            }

            #[inline(always)]
            unsafe fn multiply<const R: usize, const V: usize>(
                self,
                rows: [*const u8; R],
                panel: Panel<()>,
                next: Prefetch,
                mut sums: $crate::gemm::microkernel::Sums<Self, R, V>,
            ) -> $crate::gemm::microkernel::Sums<Self, R, V> {
                use $crate::arch::arm::target::{registers, unit};
                let mut all = four!(|r| registers(sums[r.min(R - 1)][0]));
                if panel.depth > 0 {
                    // SAFETY: the caller's contract, and the token proves the function's instruction.
                    all = unsafe { $function::<R>(rows[0], panel, next, all) };
                }
                unroll!(r < R => sums[r][0] = unit(all[r]));
                sums
            }
        }
    };
}
pub(super) use tile;
