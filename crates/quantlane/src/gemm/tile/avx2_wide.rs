//! The AVX2 tile for weights too heavy to group, such as uniformly random ones: it widens both
//! sides to i16 for `vpmaddwd`.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{CHUNK, Format, Operands, PANEL, Tile, sweep};

pub(super) const TILE: Tile = Tile {
    format: Format::Interleaved(2),
    activation_offset: 0,
    run,
};

#[target_feature(enable = "avx2")]
unsafe fn run(mut operands: Operands) {
    sweep!(operands, tile, [6, 4, 2, 1]);
}

/// # Safety
/// The operands must have `R` rows.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn tile<const R: usize>(operands: &Operands) -> [[__m256i; 2]; R] {
    let mut sums = [[_mm256_setzero_si256(); 2]; R];
    for k in (0..operands.chunks * CHUNK).step_by(CHUNK) {
        let mut wide = [[_mm256_setzero_si256(); 2]; R];
        // SAFETY: the panel and every row have this chunk, and `wide` has each row's pairs of it.
        unsafe {
            for (row, wide) in wide.iter_mut().enumerate() {
                let [low, high] = operands.activations::<[__m128i; 2]>(row, k);
                *wide = [_mm256_cvtepu8_epi16(low), _mm256_cvtepu8_epi16(high)];
            }
            for pair in 0..CHUNK / 2 {
                let [left, right] = operands.weights::<[__m128i; 2]>((k + 2 * pair) * PANEL);
                let weights = [_mm256_cvtepi8_epi16(left), _mm256_cvtepi8_epi16(right)];
                add_pairs(
                    &mut sums,
                    wide.as_ptr().cast::<i16>().add(2 * pair),
                    CHUNK,
                    weights,
                );
            }
        }
    }
    sums
}

/// Adds two i16 of each row, times two weights, to each of its 16 sums.
///
/// # Safety
/// `pairs` must start two readable i16, and so must each of the next rows, `stride` apart.
#[inline]
#[target_feature(enable = "avx2")]
pub(crate) unsafe fn add_pairs<const R: usize>(
    sums: &mut [[__m256i; 2]; R],
    pairs: *const i16,
    stride: usize,
    weights: [__m256i; 2],
) {
    for (row, [left, right]) in sums.iter_mut().enumerate() {
        // SAFETY: the caller's contract. The instructions are AVX2's, and touch only the named
        // registers; in assembly, the compiler cannot regroup them and run out of those.
        unsafe {
            let pair = _mm256_set1_epi32(pairs.add(row * stride).cast::<i32>().read_unaligned());
            asm!(
                "vpmaddwd {product}, {pair}, {w0}",
                "vpmaddwd {pair}, {pair}, {w1}",
                "vpaddd {left}, {left}, {product}",
                "vpaddd {right}, {right}, {pair}",
                left = inout(ymm_reg) *left,
                right = inout(ymm_reg) *right,
                pair = inout(ymm_reg) pair => _,
                product = out(ymm_reg) _,
                w0 = in(ymm_reg) weights[0],
                w1 = in(ymm_reg) weights[1],
                options(nomem, nostack, preserves_flags),
            );
        }
    }
}
