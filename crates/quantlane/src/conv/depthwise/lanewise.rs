//! The depthwise microkernel.

use crate::arch::Kernels;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch, Sums, from_units, to_units};
use crate::simd::target::Dot;
use crate::simd::{LANES, four, hot_loop, unroll};

/// Multiplies lane by lane, where a matrix product broadcasts. A row has a unit for each of the
/// panel's.
#[derive(Clone, Copy)]
pub(super) struct Lanewise<T, const KR: usize>(pub(super) T);

impl<T, const KR: usize> Lanewise<T, KR> {
    /// On the deepest dot product that `kernels` have.
    pub(super) fn of(kernels: impl Kernels<KR, Target = T>) -> Self {
        Self(kernels.target())
    }
}

impl<T: Dot<KR>, const KR: usize> Microkernel for Lanewise<T, KR> {
    type Target = T;
    type Metadata = ();
    const MR: usize = if T::REGISTER_UNITS >= 32 || T::SLIDES {
        4
    } else {
        2
    };
    const NR: usize = T::REGISTER_UNITS / 2 / Self::MR * LANES;
    const OFFSET: u8 = T::OFFSET;

    #[inline(always)]
    fn target(self) -> T {
        self.0
    }

    #[inline(always)]
    unsafe fn multiply<const R: usize, const V: usize>(
        self,
        rows: [*const u8; R],
        panel: Panel<()>,
        _: Prefetch,
        sums: Sums<Self, R, V>,
    ) -> Sums<Self, R, V> {
        let (target, weights) = (self.0, panel.bytes.as_ptr().cast::<[T::Unit; V]>());
        let mut sums = to_units(target, sums);
        let is_next = |r: usize| rows[r] == rows[0].wrapping_add(r * size_of::<[T::Unit; V]>());
        if const { T::SLIDES && R == 4 && V == 1 } && panel.depth == 3 * 4 && (1..R).all(is_next) {
            // SAFETY: the panel has three steps, and so has each row, a step after the last.
            let (codes, weights) = unsafe { (&*rows[0].cast(), &*weights.cast()) };
            let slid = target.slide(four!(|r| sums[r.min(R - 1)][0]), codes, weights);
            hot_loop!("depthwise 3x3");
            unroll!(r < R => sums[r][0] = slid[r.min(3)]);
            return from_units(target, sums);
        }
        for step in 0..panel.depth / 4 {
            hot_loop!("depthwise {}", R);
            // SAFETY: the panel and every row have this step.
            unsafe {
                let weights = weights.add(step).read_unaligned();
                unroll!(r < R => {
                    let codes = rows[r].cast::<[T::Unit; V]>().add(step).read_unaligned();
                    unroll!(v < V => sums[r][v] = target.add(sums[r][v], codes[v], weights[v]));
                });
            }
        }
        from_units(target, sums)
    }
}
