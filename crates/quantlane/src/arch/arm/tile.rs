//! What the Arm tiles share.

use std::arch::aarch64::int32x4_t;

/// One row's sums.
pub(super) type RowSums = [int32x4_t; 4];

/// Declares `$set`'s tile, which is one unit wide, and whose loop is `$function`.
macro_rules! tile {
    ($name:ident($set:ty): $text:literal, $function:ident,
     MR $mr:literal, KR $kr:literal, K_STEP $step:literal, OFFSET $offset:literal) => {
        #[derive(Clone, Copy)]
        struct $name(AtBaseline<$set>);

        impl $crate::gemm::tile::Tile for $name {
            const NAME: &str = $text;
            const STEP: usize = $step;
            const HEIGHT: usize = $kr;
        }

        impl Microkernel for $name {
            type Target = AtBaseline<$set>;
            type Notes = ();
            const ROWS: usize = $mr;
            const UNITS: usize = 1;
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
                ahead: Ahead,
                mut sums: $crate::gemm::microkernel::Sums<Self, R, V>,
            ) -> $crate::gemm::microkernel::Sums<Self, R, V> {
                use $crate::arch::arm::target::{registers, unit};
                let mut all = [registers(sums[0][0]); R];
                unroll!(r < R => all[r] = registers(sums[r][0]));
                // SAFETY: the caller's contract, and the token proves the function's instruction.
                all = unsafe { $function(rows, panel, ahead, all) };
                unroll!(r < R => sums[r][0] = unit(all[r]));
                sums
            }
        }
    };
}
pub(super) use tile;

/// # Safety
/// `from` must have a `T` at `offset`.
#[inline(always)]
pub(super) unsafe fn read<T>(from: *const u8, offset: usize) -> T {
    // SAFETY: the caller's contract.
    unsafe { from.add(offset).cast::<T>().read_unaligned() }
}
