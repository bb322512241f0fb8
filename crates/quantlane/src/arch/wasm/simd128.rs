//! `SIMD128`: the portable target, with a tile on `i32x4.dot_i16x8_s`.

use std::arch::wasm32::*;

use fearless_simd::prelude::*;

use crate::arch::Kernels;
use crate::arch::packed_rows::{GROUP, packs_rows};
use crate::arch::portable::{AtBaseline, Portable};
use crate::error::Result;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch, Sums};
use crate::gemm::tile::{Packed, Packing, Tile};
use crate::simd::target::Target;
use crate::simd::{Ints, LANES, unroll};

/// Any host, since a module that has these instructions loads only on one that runs them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Simd128;

impl Kernels<2> for Simd128 {
    type Target = AtBaseline<Portable>;

    fn detect() -> Option<Self> {
        Some(Self)
    }

    fn target(self) -> Self::Target {
        Portable.target()
    }

    fn pack(self, packing: &mut Packing) -> Result<Box<dyn Packed>> {
        packing.boxed(self)
    }
}

impl Tile for Simd128 {
    const NAME: &str = "simd128";
    const K_STEP: usize = 8;
    const KR: usize = 2;

    packs_rows!(8 => 16, |codes| bytemuck::cast(codes.map(i16::from)));
}

impl Microkernel for Simd128 {
    type Target = AtBaseline<Portable>;
    type Metadata = ();
    const MR: usize = GROUP;
    const NR: usize = LANES;

    #[inline(always)]
    fn target(self) -> Self::Target {
        Portable.target()
    }

    #[inline(always)]
    unsafe fn multiply<const R: usize, const V: usize>(
        self,
        rows: [*const u8; R],
        panel: Panel<()>,
        _: Prefetch,
        mut sums: Sums<Self, R, V>,
    ) -> Sums<Self, R, V> {
        let mut products = [[[0; 8]; 2]; R];
        for half in 0..2 {
            // SAFETY: the caller's contract. Half of the columns have 16 bytes of each pair.
            unsafe {
                half_of_columns(
                    rows[0],
                    panel.bytes.as_ptr().wrapping_add(16 * half),
                    panel.depth,
                    half,
                    &mut products,
                )
            };
        }
        unroll!(r < R => sums[r][0] += Ints::load_array(Microkernel::target(self).simd(), bytemuck::cast(products[r])));
        sums
    }
}

/// Sets that `half` of each row's `products`. An x86 host has registers for no more sums.
///
/// # Safety
/// For each 8 of the `depth` there must be a step of a group of rows, and one of a panel.
#[inline(never)]
unsafe fn half_of_columns<const R: usize>(
    rows: *const u8,
    columns: *const u8,
    depth: usize,
    half: usize,
    products: &mut [[[i32; 8]; 2]; R],
) {
    let mut sums = [[i32x4_splat(0); 2]; R];
    // SAFETY: the caller's contract. Any 32 bytes are eight i32.
    unsafe {
        // One pair at a time, since V8 moves all of a block's loads to its start, and would spill those of more.
        for pair in 0..depth / 2 {
            let (rows, columns) = (
                rows.add(pair / 4 * GROUP * 16 + pair % 4 * 4),
                columns.add(pair * 2 * LANES),
            );
            let weights = [
                i16x8_load_extend_i8x8(columns.cast()),
                i16x8_load_extend_i8x8(columns.add(8).cast()),
            ];
            unroll!(r < R => {
                let codes = v128_load32_splat(rows.add(16 * r).cast());
                unroll!(i < 2 => sums[r][i] = i32x4_add(sums[r][i], i32x4_dot_i16x8(codes, weights[i])));
            });
        }
        unroll!(r < R => products[r][half] = std::mem::transmute::<[v128; 2], [i32; 8]>(sums[r]));
    }
}
