//! The VNNI tile, at either width: one `vpdpbusd` for four rows of a register's columns.

use crate::error::Result;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch, Sums, from_units, to_units};
use crate::gemm::tile::{Packed, Packing, Tile};
use crate::simd::target::Dot;
use crate::simd::{LANES, unroll};

pub(super) fn pack(target: impl Dot<4>, packing: &mut Packing) -> Result<Box<dyn Packed>> {
    packing.boxed(Vnni(target))
}

#[derive(Clone, Copy)]
pub(super) struct Vnni<T>(pub(super) T);

impl<T: Dot<4>> Tile for Vnni<T> {
    const NAME: &str = if Self::NR == 4 * LANES {
        "vnni 6x64"
    } else {
        "vnni 6x16"
    };
    const K_STEP: usize = 4;
    const KR: usize = 4;
}

impl<T: Dot<4>> Microkernel for Vnni<T> {
    type Target = T;
    type Metadata = ();
    // Three quarters of the registers hold sums, which covers the instruction's latency.
    const MR: usize = 6;
    const NR: usize = T::REGISTER_UNITS / 8 * LANES;

    #[inline(always)]
    fn target(self) -> T {
        self.0
    }

    #[inline(always)]
    unsafe fn multiply<const R: usize, const V: usize>(
        self,
        rows: [*const u8; R],
        panel: Panel<()>,
        next: Prefetch,
        sums: Sums<Self, R, V>,
    ) -> Sums<Self, R, V> {
        let (target, weights) = (self.0, panel.bytes.as_ptr().cast::<[T::Unit; V]>());
        let mut sums = to_units(target, sums);
        for quad in 0..panel.depth / 4 {
            next.prefetch::<R>(quad);
            // SAFETY: the panel and every row have this quad.
            unsafe {
                let weights = weights.add(quad).read_unaligned();
                unroll!(r < R => {
                    let codes = target.splat(rows[r].cast::<i32>().add(quad).read_unaligned());
                    unroll!(v < V => sums[r][v] = target.add(sums[r][v], codes, weights[v]));
                });
            }
        }
        from_units(target, sums)
    }
}
