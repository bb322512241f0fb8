//! The tile for x86 without VNNI: `vpmaddubsw` at 256 or 512 bits, on weights [grouped](grouping) so
//! that it cannot saturate.

mod arrange;
mod chunks;
mod grouping;
mod split;
mod steps;

use fearless_simd::prelude::*;

use crate::arch::widening::Widening;
use crate::context::Context;
use crate::error::Result;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch, Sums, from_units, to_units};
use crate::gemm::tile::{Packed, Packing, Panels, Tile};
use crate::simd::target::Target;
use crate::simd::{Ints, LANES, Level, unroll};
use grouping::{CHUNK_BYTES, Grouping};
use steps::Loop;

pub(super) use grouping::CHUNK;
pub(super) use split::{SplitSums, has_one_multiplier};
pub(super) use steps::{QUAD, Steps};

/// Packs for this tile, or for [`Widening`] if the weights are too heavy to group, as uniformly
/// random ones are, or so shallow that they would be padding in large part.
pub(super) fn pack(inner: impl Loop, packing: &mut Packing) -> Result<Box<dyn Packed>> {
    let depth = packing.b.shape()[0];
    // Widening takes about half as long again as pairs do, but skips the padding. A spill takes as long as four rows.
    if let Some(rows_to_spare) = (depth * 7 / 5).checked_sub(depth.next_multiple_of(CHUNK)) {
        let grouped = Panels::new(packing, Grouped(inner), CHUNK)?;
        let spills = grouped.metadata.iter().map(|panel| panel.spills.len());
        if 4 * spills.sum::<usize>() <= grouped.metadata.len() * rows_to_spare {
            return Ok(Box::new(grouped));
        }
    }
    packing.boxed(Widening(inner.target()))
}

#[derive(Clone, Copy)]
struct Grouped<T>(T);

impl<T: Loop> Tile for Grouped<T> {
    const NAME: &str = T::NAME;
    const K_STEP: usize = CHUNK;
    const KR: usize = 4;

    fn unit_bytes(depth: usize) -> usize {
        depth / CHUNK * CHUNK_BYTES
    }

    fn pack(cx: &Context, plain: &[i8], _: usize, packed: &mut [u8]) -> Result<Grouping> {
        let Level::Avx2(simd) = cx.level() else {
            unreachable!("only a context for AVX2 packs for this tile");
        };
        Grouping::pack(simd, plain.as_chunks().0, T::HALF_FOURS, packed)
    }

    fn unpack(panel: Panel<Grouping>, _: usize, plain: &mut [i8]) {
        panel.metadata.unpack(panel.bytes, plain.as_chunks_mut().0);
    }

    fn column(panel: Panel<Grouping>, width: usize, column: usize, weights: &mut [i8]) {
        let mut plain = vec![0; panel.depth * width];
        Self::unpack(panel, width, &mut plain);
        weights
            .iter_mut()
            .zip(plain.chunks(width))
            .for_each(|(weight, row)| *weight = row[column]);
    }

    fn metadata_bytes(grouping: &Grouping) -> usize {
        size_of_val(&grouping.spills[..])
    }

    fn describe(grouping: &Grouping, names: &mut Vec<&'static str>) {
        names.push(["pairs", "half fours", "fours"][grouping.fours]);
        names.extend(grouping.spills.first().map(|_| "spills"));
    }
}

impl<T: Loop> Microkernel for Grouped<T> {
    type Target = T::Target;
    type Metadata = Grouping;
    const MR: usize = T::MR;
    const NR: usize = LANES;

    #[inline(always)]
    fn target(self) -> T::Target {
        self.0.target()
    }

    #[inline(always)]
    unsafe fn multiply<const R: usize, const V: usize>(
        self,
        rows: [*const u8; R],
        panel: Panel<Grouping>,
        next: Prefetch,
        mut sums: Sums<Self, R, V>,
    ) -> Sums<Self, R, V> {
        let target = self.0.target();
        let start = Ints::load_array(target.simd(), panel.metadata.start);
        unroll!(r < R => sums[r][0] += start);
        let sums = to_units(target, sums);
        // SAFETY: the caller's contract, and the token proves its instructions.
        let sums = unsafe {
            match panel.metadata.fours {
                0 => T::multiply::<0, R, V>(rows, panel, next, sums),
                1 if T::HALF_FOURS => T::multiply::<1, R, V>(rows, panel, next, sums),
                _ => T::multiply::<2, R, V>(rows, panel, next, sums),
            }
        };
        from_units(target, sums)
    }
}
