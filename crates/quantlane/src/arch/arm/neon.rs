//! `NEON`: the portable target, with a tile on `smlal`.

use std::arch::aarch64::*;

use super::tile::{RowSums, read, tile};
use crate::arch::Kernels;
use crate::arch::portable::{AtBaseline, Portable};
use crate::error::Result;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch};
use crate::gemm::tile::{Packed, Packing};
use crate::simd::{LANES, unroll};

/// Any 64-bit Arm CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon;

impl Kernels<2> for Neon {
    type Target = AtBaseline<Portable>;

    fn detect() -> Option<Self> {
        Some(Self)
    }

    fn target(self) -> Self::Target {
        Portable.target()
    }

    fn pack(self, packing: &mut Packing) -> Result<Box<dyn Packed>> {
        packing.boxed(Mlal(self.target()))
    }
}

tile!(Mlal(Portable): "neon", mlal, MR 4, KR 1, K_STEP 8, OFFSET 0);

/// Widens both sides to i16, and multiplies a row of weights by one lane of activations.
///
/// # Safety
/// As [`Microkernel::multiply`].
#[inline(always)]
unsafe fn mlal<const R: usize>(
    rows: [*const u8; R],
    panel: Panel<()>,
    next: Prefetch,
    mut sums: [RowSums; R],
) -> [RowSums; R] {
    // SAFETY: the panel and every row reach `k + 8`, and the target has NEON.
    unsafe {
        for k in (0..panel.depth).step_by(8) {
            next.prefetch::<R>(k / 4);
            let mut a = [vdupq_n_s16(0); R];
            unroll!(r < R => a[r] = vreinterpretq_s16_u16(vmovl_u8(read(rows[r], k))));
            macro_rules! lanes {
                ($($lane:literal)+) => {$(
                    let weights: int8x16_t = read(panel.bytes.as_ptr(), (k + $lane) * LANES);
                    let (left, right) = (vmovl_s8(vget_low_s8(weights)), vmovl_high_s8(weights));
                    unroll!(r < R => sums[r] = [
                        vmlal_laneq_s16::<$lane>(sums[r][0], vget_low_s16(left), a[r]),
                        vmlal_high_laneq_s16::<$lane>(sums[r][1], left, a[r]),
                        vmlal_laneq_s16::<$lane>(sums[r][2], vget_low_s16(right), a[r]),
                        vmlal_high_laneq_s16::<$lane>(sums[r][3], right, a[r]),
                    ]);
                )+};
            }
            lanes!(0 1 2 3 4 5 6 7);
        }
    }
    sums
}
