//! The tile for NEON without dot products, in 64 bits or 32.
//!
//! Two products of i8 are summed in i16, and neighbouring sums are then added to i32: three instructions for 16
//! products. Only `2 * -128 * -128` overflows, so a panel with a weight of -128 widens each product by itself.

use fearless_simd::prelude::*;

use super::packed_rows::{packs_rows, to_signed};
use super::portable::{AtBaseline, Extension};
use crate::context::Context;
use crate::error::Result;
use crate::gemm::microkernel::{Microkernel, Panel, Prefetch, Sums};
use crate::gemm::tile::{Tile, interleave_rows};
use crate::simd::target::Target;
use crate::simd::{Ints, LANES, unroll};

/// The loop of one architecture.
pub(super) trait Quarter: Extension {
    /// The sums of `R` packed rows and four columns. With `SINGLY` no two products are added in i16.
    ///
    /// # Safety
    /// For each 16 of the `depth`, which is not 0, there must be a step of a group of rows and one of a panel.
    unsafe fn quarter<const R: usize, const SINGLY: bool>(
        self,
        rows: *const u8,
        columns: *const u8,
        depth: usize,
    ) -> [[i32; 4]; R];
}

#[derive(Clone, Copy)]
pub(super) struct Pairwise<E>(pub(super) AtBaseline<E>);

impl<E: Quarter> Tile for Pairwise<E> {
    const NAME: &str = "neon";
    const K_STEP: usize = 16;
    const KR: usize = 16;

    packs_rows!(16 => 16, to_signed);

    fn pack(cx: &Context, plain: &[i8], width: usize, packed: &mut [u8]) -> Result<bool> {
        interleave_rows(cx, Self::KR, plain, width, packed)?;
        Ok(plain.contains(&i8::MIN))
    }

    fn describe(&singly: &bool, names: &mut Vec<&'static str>) {
        names.extend(singly.then_some("singly"));
    }
}

impl<E: Quarter> Microkernel for Pairwise<E> {
    type Target = AtBaseline<E>;
    /// Whether it has a weight of -128.
    type Metadata = bool;
    const MR: usize = 4;
    const NR: usize = LANES;
    const OFFSET: u8 = 128;

    #[inline(always)]
    fn target(self) -> Self::Target {
        self.0
    }

    #[inline(always)]
    unsafe fn multiply<const R: usize, const V: usize>(
        self,
        rows: [*const u8; R],
        panel: Panel<bool>,
        next: Prefetch,
        mut sums: Sums<Self, R, V>,
    ) -> Sums<Self, R, V> {
        // SAFETY: the caller's contract.
        let products = unsafe { self.products::<R>(rows[0], panel, next) };
        unroll!(r < R => sums[r][0] += Ints::load_array(self.0.simd(), bytemuck::cast(products[r])));
        sums
    }
}

impl<E: Quarter> Pairwise<E> {
    /// Out of line, since the loop takes every register.
    ///
    /// # Safety
    /// As [`Microkernel::multiply`].
    #[inline(never)]
    unsafe fn products<const R: usize>(
        self,
        rows: *const u8,
        panel: Panel<bool>,
        next: Prefetch,
    ) -> [[[i32; 4]; 4]; R] {
        let (mut products, Self(AtBaseline(neon))) = ([[[0; 4]; 4]; R], self);
        (0..panel.depth / 4)
            .step_by(4)
            .for_each(|quad| next.prefetch::<R>(quad));
        for quarter in (0..4).filter(|_| panel.depth > 0) {
            // SAFETY: the caller's contract. A column has 16 bytes of each step.
            let sums = unsafe {
                let columns = panel.bytes.as_ptr().add(quarter * 4 * 16);
                match panel.metadata {
                    true => neon.quarter::<R, true>(rows, columns, panel.depth),
                    false => neon.quarter::<R, false>(rows, columns, panel.depth),
                }
            };
            unroll!(r < R => products[r][quarter] = sums[r]);
        }
        products
    }
}
