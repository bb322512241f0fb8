//! The AVX2 tile: `vpmaddubsw`, on weights [paired](crate::gemm::pairing) so that it cannot saturate.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{CHUNK, CHUNK_BYTES, Format, Operands, PANEL, Tile, sweep};

pub(super) const TILE: Tile = Tile {
    format: Format::Paired,
    activation_offset: 0,
    run,
};

#[target_feature(enable = "avx2")]
unsafe fn run(mut operands: Operands) {
    sweep!(operands, tile, [4, 3, 2, 1]);
}

/// # Safety
/// The operands must have `R` rows.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn tile<const R: usize>(operands: &Operands) -> [[__m256i; 2]; R] {
    let mut sums = [[_mm256_setzero_si256(); 2]; R];
    // Five tiles in turn fetch the next panel between them, well before its first tile needs it.
    let ahead = operands
        .panel
        .wrapping_add(operands.chunks * CHUNK_BYTES + operands.rows / R % 5 * 128);
    for chunk in 0..operands.chunks {
        let start = chunk * CHUNK_BYTES;
        if R == 4 {
            _mm_prefetch::<_MM_HINT_T1>(ahead.wrapping_add(start).cast());
            _mm_prefetch::<_MM_HINT_T1>(ahead.wrapping_add(start + 64).cast());
        }
        let mut shuffled = [[0i32; CHUNK / 4]; R];
        // SAFETY: the panel and every row have this chunk. The assembly is empty.
        unsafe {
            let control = operands.weights(start);
            for (row, quads) in shuffled.iter_mut().enumerate() {
                *quads = bytemuck::cast(_mm256_shuffle_epi8(
                    operands.activations(row, chunk * CHUNK),
                    control,
                ));
            }
            // Keeps the quads in memory, from where a broadcast needs no vector port.
            asm!("/* {} */", in(reg) &raw mut shuffled, options(nostack, preserves_flags));
        }
        for quad in 0..CHUNK / 4 {
            // SAFETY: the chunk has this quad.
            let weights = unsafe { operands.weights(start + CHUNK + quad * 4 * PANEL) };
            for (sums, quads) in sums.iter_mut().zip(&shuffled) {
                step(sums, quads[quad], weights);
            }
        }
    }
    for spill in operands.spills {
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: a spill names four bytes within each row.
            let quad = unsafe { operands.activations(row, spill.row as usize) };
            step(sums, quad, bytemuck::cast(spill.weights));
        }
    }
    sums
}

/// Adds four activations times four weights to each of 16 sums.
#[inline]
#[target_feature(enable = "avx2")]
fn step(sums: &mut [__m256i; 2], quad: i32, weights: [__m256i; 2]) {
    let (quad, ones) = (_mm256_set1_epi32(quad), _mm256_set1_epi16(1));
    for (sum, weights) in sums.iter_mut().zip(weights) {
        // In assembly, or the compiler regroups the additions and runs out of registers.
        // SAFETY: these instructions are AVX2's, and touch only the named registers.
        unsafe {
            asm!(
                "vpmaddubsw {pairs}, {quad}, {weights}",
                "vpmaddwd {pairs}, {pairs}, {ones}",
                "vpaddd {sum}, {sum}, {pairs}",
                sum = inout(ymm_reg) *sum,
                pairs = out(ymm_reg) _,
                quad = in(ymm_reg) quad,
                weights = in(ymm_reg) weights,
                ones = in(ymm_reg) ones,
                options(nomem, nostack, preserves_flags),
            );
        }
    }
}
