//! The tile for any CPU and any weights: it widens both sides to i16, and adds pairs of products,
//! which cannot overflow.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use crate::arch::{Arch, Native};
use crate::context::Context;
use crate::error::Result;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch, Sums, from_units, to_units};
use crate::gemm::tile::{Tile, interleave_rows};
use crate::simd::target::Dot;
use crate::simd::{LANES, unroll};

#[derive(Clone, Copy)]
pub(super) struct Widening<T>(pub(super) T);

impl<T: Dot<2>> Tile for Widening<T> {
    const NAME: &str = "widening";
    const K_STEP: usize = 2 * LANES;
    const KR: usize = 2;

    fn pack(cx: &Context, plain: &[i8], width: usize, packed: &mut [u8]) -> Result<usize> {
        interleave_rows(cx, Self::KR, plain, width, packed)?;
        let last = plain.iter().rposition(|&weight| weight != 0);
        Ok(last.map_or(0, |last| last / (2 * width) + 1))
    }
}

impl<T: Dot<2>> Microkernel for Widening<T> {
    type Target = T;
    /// Its pairs of rows, less the zeros at the end, which may be much of a shallow panel.
    type Metadata = usize;
    const MR: usize = if T::REGISTER_UNITS < 8 {
        T::REGISTER_UNITS - 2
    } else {
        6
    };
    const NR: usize = LANES;

    #[inline(always)]
    fn target(self) -> T {
        self.0
    }

    #[inline(always)]
    unsafe fn multiply<const R: usize, const V: usize>(
        self,
        rows: [*const u8; R],
        panel: Panel<usize>,
        next: Prefetch,
        sums: Sums<Self, R, V>,
    ) -> Sums<Self, R, V> {
        let (target, weights) = (self.0, panel.bytes.as_ptr().cast::<[i8; 2 * LANES]>());
        let mut sums = to_units(target, sums);
        // In memory, from where a broadcast needs no vector port.
        let mut pairs = MaybeUninit::<[[i32; LANES]; R]>::uninit();
        let pairs = std::hint::black_box(pairs.as_mut_ptr().cast::<[i32; LANES]>());
        let count = *panel.metadata;
        for step in 0..count.div_ceil(LANES) {
            next.prefetch::<R>(8 * step);
            next.prefetch::<R>(8 * step + 4);
            // SAFETY: the panel and every row have this step, and `pairs` has room for each row's.
            unsafe {
                unroll!(r < R => {
                    let wide = Native::codes_to_i16(target.simd(), rows[r].add(step * Self::K_STEP).cast::<[u8; 32]>().read());
                    pairs.add(r).write(bytemuck::cast(wide.to_array()));
                });
                for pair in 0..LANES.min(count - step * LANES) {
                    let weights = target.widen(weights.add(step * LANES + pair).read());
                    unroll!(r < R => {
                        sums[r][0] = target.add(sums[r][0], target.splat((*pairs.add(r))[pair]), weights);
                    });
                }
            }
        }
        from_units(target, sums)
    }
}
