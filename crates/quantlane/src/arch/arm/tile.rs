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
            const K_STEP: usize = $step;
            const KR: usize = $kr;
        }

        impl Microkernel for $name {
            type Target = AtBaseline<$set>;
            type Metadata = ();
            const MR: usize = $mr;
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
                let mut all = [registers(sums[0][0]); R];
                unroll!(r < R => all[r] = registers(sums[r][0]));
                // SAFETY: the caller's contract, and the token proves the function's instruction.
                all = unsafe { $function(rows, panel, next, all) };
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
