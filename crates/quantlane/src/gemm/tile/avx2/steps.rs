//! The inner loop of the AVX2 tile.
//!
//! The steps are in assembly. From intrinsics, the compiler regroups the additions and runs out of
//! registers.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::arrange::NEGATED;
use super::grouping::{CHUNK, CHUNK_BYTES, Grouping};
use crate::gemm::sweep::{Ahead, Panel};
use crate::simd::{LANES, unroll};

/// The bytes of four rows of a panel.
const QUAD: usize = 4 * LANES;

/// Adds each row times the panel to `sums`. They are exact if `FOURS` is the grouping's.
///
/// # Safety
/// The CPU must have AVX2, and each row must be as long as the panel is deep.
#[inline(always)]
pub(super) unsafe fn multiply<const FOURS: usize, const R: usize, const V: usize>(
    rows: [*const u8; R],
    panel: Panel<Grouping>,
    ahead: Ahead,
    mut sums: [[[__m256i; 2]; V]; R],
) -> [[[__m256i; 2]; V]; R] {
    let (bytes, chunks) = (panel.bytes.as_ptr(), panel.depth / CHUNK);
    // In memory, from where a broadcast needs no vector port. Each chunk is shuffled while the one
    // before is multiplied, which hides the round trip.
    let mut shuffled = MaybeUninit::<[[__m256i; R]; 2]>::uninit();
    let shuffled = shuffled.as_mut_ptr().cast::<[__m256i; R]>();
    // SAFETY: the panel and every row have each of the chunks, and `shuffled` has each row's quads
    // of one before they are read. A spill names four bytes within the depth.
    unsafe {
        if chunks > 0 {
            shuffled.write(shuffle::<FOURS, R>(rows, bytes, 0));
        }
        for chunk in 0..chunks {
            ahead.prefetch::<R>(8 * chunk);
            ahead.prefetch::<R>(8 * chunk + 4);
            if chunk + 1 < chunks {
                (shuffled.add((chunk + 1) % 2)).write(shuffle::<FOURS, R>(rows, bytes, chunk + 1));
            }
            let quads = shuffled.add(chunk % 2).cast::<i32>();
            let weights = bytes.add(chunk * CHUNK_BYTES + CHUNK);
            macro_rules! steps {
                ($($quad:literal)+) => {$(
                    if const { FOURS > $quad / 2 % 2 } {
                        two_quads::<R, V, $quad>(&mut sums, quads, weights);
                    } else {
                        unroll!(i < 2 => {
                            let weights = weights.add(($quad + i) * QUAD).cast::<[__m256i; 2]>().read_unaligned();
                            unroll!(r < R => one_quad(&mut sums[r][0], quads.add(r * CHUNK / 4 + $quad + i).cast(), weights));
                        });
                    }
                )+};
            }
            steps!(0 2 4 6);
        }
        for spill in &panel.notes.spills {
            let (row, weights) = (spill.row as usize, bytemuck::cast(spill.weights));
            unroll!(r < R => one_quad(&mut sums[r][0], rows[r].add(row), weights));
        }
    }
    sums
}

/// A chunk of each row, in the order and with the signs of the panel's.
///
/// # Safety
/// As [`multiply`], and the chunk must exist.
#[inline(always)]
unsafe fn shuffle<const FOURS: usize, const R: usize>(
    rows: [*const u8; R],
    panel: *const u8,
    chunk: usize,
) -> [__m256i; R] {
    // SAFETY: the caller's contract.
    unsafe {
        let control = _mm256_loadu_si256(panel.add(chunk * CHUNK_BYTES).cast());
        let negated = _mm256_cmpgt_epi8(control, _mm256_set1_epi8(NEGATED as i8 - 1));
        let mut codes = [control; R];
        unroll!(r < R => {
            codes[r] = _mm256_shuffle_epi8(_mm256_loadu_si256(rows[r].add(chunk * CHUNK).cast()), control);
            if FOURS > 0 {
                codes[r] = _mm256_xor_si256(codes[r], negated);
            }
        });
        codes
    }
}

/// Adds four activations times four weights to each of 16 sums.
///
/// # Safety
/// `quad` must start four readable bytes.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn one_quad([left, right]: &mut [__m256i; 2], quad: *const u8, weights: [__m256i; 2]) {
    // SAFETY: the instructions are AVX2's, and touch only the named registers and the quad.
    unsafe {
        asm!(
            "vpbroadcastd {y}, [{quad}]",
            "vpmaddubsw {x}, {y}, {w0}",
            "vpmaddubsw {y}, {y}, {w1}",
            "vpmaddwd {x}, {x}, {ones}",
            "vpmaddwd {y}, {y}, {ones}",
            "vpaddd {left}, {left}, {x}",
            "vpaddd {right}, {right}, {y}",
            left = inout(ymm_reg) *left,
            right = inout(ymm_reg) *right,
            x = out(ymm_reg) _,
            y = out(ymm_reg) _,
            quad = in(reg) quad,
            w0 = in(ymm_reg) weights[0],
            w1 = in(ymm_reg) weights[1],
            ones = in(ymm_reg) _mm256_set1_epi16(1),
            options(readonly, nostack, preserves_flags),
        );
    }
}

/// The same for quads `Q` and `Q + 1` of every row, with their products added in i16 first.
///
/// # Safety
/// `quads` must hold a chunk of each row, and `weights` a chunk's.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn two_quads<const R: usize, const V: usize, const Q: usize>(
    sums: &mut [[[__m256i; 2]; V]; R],
    quads: *const i32,
    weights: *const u8,
) {
    // SAFETY: the chunk has these quads. The instructions are AVX2's, and touch only the named
    // registers and those quads.
    unsafe {
        // There is no register left for the fourth.
        let [w0, w1, w2] = weights
            .add(Q * QUAD)
            .cast::<[__m256i; 3]>()
            .read_unaligned();
        macro_rules! rows {
            ($($row:literal)+) => {$(
                if let Some([left, right]) = sums.get_mut($row).map(|row| &mut row[0]) {
                    asm!(
                        "vpbroadcastd {y}, [{quads} + {quad}]",
                        "vpbroadcastd {v}, [{quads} + {quad} + 4]",
                        "vpmaddubsw {x}, {y}, {w0}",
                        "vpmaddubsw {u}, {v}, {w2}",
                        "vpmaddubsw {y}, {y}, {w1}",
                        "vpmaddubsw {v}, {v}, [{weights} + {w3}]",
                        "vpaddw {x}, {x}, {u}",
                        "vpaddw {y}, {y}, {v}",
                        "vpmaddwd {x}, {x}, {ones}",
                        "vpmaddwd {y}, {y}, {ones}",
                        "vpaddd {left}, {left}, {x}",
                        "vpaddd {right}, {right}, {y}",
                        left = inout(ymm_reg) *left,
                        right = inout(ymm_reg) *right,
                        x = out(ymm_reg) _,
                        y = out(ymm_reg) _,
                        u = out(ymm_reg) _,
                        v = out(ymm_reg) _,
                        quads = in(reg) quads,
                        quad = const $row * CHUNK + 4 * Q,
                        weights = in(reg) weights,
                        w0 = in(ymm_reg) w0,
                        w1 = in(ymm_reg) w1,
                        w2 = in(ymm_reg) w2,
                        w3 = const Q * QUAD + 96,
                        ones = in(ymm_reg) _mm256_set1_epi16(1),
                        options(readonly, nostack, preserves_flags),
                    );
                }
            )+};
        }
        const { assert!(R <= 6) };
        rows!(0 1 2 3 4 5);
    }
}
