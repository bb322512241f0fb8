//! The tile for any CPU: widen to i16, then multiply and add pairs, which cannot overflow.

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, i16x8, i32x4};

use super::{CHUNK, Format, Operands, PANEL, Tile, sweep};
use crate::simd::{baseline, four};

pub(super) const TILE: Tile = Tile {
    format: Format::Interleaved(2),
    activation_offset: 0,
    run,
};

unsafe fn run(mut operands: Operands) {
    sweep!(operands, tile, [2, 1]);
}

/// # Safety
/// The operands must have `R` rows.
#[inline(always)]
unsafe fn tile<const R: usize>(operands: &Operands) -> [[[i32; 4]; 4]; R] {
    let simd = baseline();
    let mut sums = [[i32x4::splat(simd, 0); 4]; R];
    for k in (0..operands.chunks * CHUNK).step_by(2) {
        // SAFETY: rows `k` and `k + 1` of the panel exist.
        let [left, right] = unsafe { operands.weights::<[[i8; 16]; 2]>(k * PANEL) };
        let (left, right) = (
            i8x16::load_array(simd, left).widen(),
            i8x16::load_array(simd, right).widen(),
        );
        let weights = [left.0, left.1, right.0, right.1];
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: so do those bytes of each row.
            let pair = unsafe { operands.activations::<[u8; 2]>(row, k) };
            let pair = bytemuck::cast::<[i16; 2], i32>([pair[0].into(), pair[1].into()]);
            let pair: i16x8<_> = i32x4::splat(simd, pair).bitcast();
            *sums = four!(|i| sums[i] + pair.pairwise_dot_product(weights[i]));
        }
    }
    sums.map(|sums| sums.map(i32x4::to_array))
}
