//! The AVX2 tile: `vpmaddubsw`, on weights [grouped](crate::gemm::grouping) so that it cannot
//! saturate.
//!
//! The steps are in assembly. From intrinsics, the compiler regroups the additions and runs out of
//! registers.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::{CHUNK, CHUNK_BYTES, Format, Operands, PANEL, Tile, sweep};
use crate::gemm::arrange::NEGATED;

pub(super) const TILE: Tile = Tile {
    format: Format::Grouped,
    activation_offset: 0,
    run,
};

/// The bytes of four rows of a panel.
const QUAD: usize = 4 * PANEL;

#[target_feature(enable = "avx2")]
unsafe fn run(mut operands: Operands) {
    match operands.grouping.fours {
        0 => {
            sweep!(operands, tile::<0>, [4, 2, 1]);
        }
        1 => {
            sweep!(operands, tile::<1>, [4, 2, 1]);
        }
        _ => {
            sweep!(operands, tile::<2>, [4, 2, 1]);
        }
    }
}

/// # Safety
/// The operands must have `R` rows. The sums are exact if `FOURS` is the grouping's.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn tile<const FOURS: usize, const R: usize>(operands: &Operands) -> [[__m256i; 2]; R] {
    let mut sums: [[__m256i; 2]; R] = [bytemuck::cast(operands.grouping.start); R];
    // Five tiles in turn fetch the next panel between them, well before its first tile needs it.
    let ahead = operands.chunks * CHUNK_BYTES + operands.rows / R % 5 * 128;
    // In memory, from where a broadcast needs no vector port. Each chunk is shuffled while the one
    // before is multiplied, which hides the round trip.
    let mut shuffled = MaybeUninit::<[[__m256i; R]; 2]>::uninit();
    let shuffled = shuffled.as_mut_ptr().cast::<[__m256i; R]>();
    let shuffle = |chunk: usize| {
        if chunk < operands.chunks {
            // SAFETY: the panel and every row have this chunk.
            unsafe {
                let control = operands.weights(chunk * CHUNK_BYTES);
                let negated = _mm256_cmpgt_epi8(control, _mm256_set1_epi8(NEGATED as i8 - 1));
                for row in 0..R {
                    let codes =
                        _mm256_shuffle_epi8(operands.activations(row, chunk * CHUNK), control);
                    let codes = if FOURS > 0 {
                        _mm256_xor_si256(codes, negated)
                    } else {
                        codes
                    };
                    shuffled
                        .add(chunk % 2)
                        .cast::<__m256i>()
                        .add(row)
                        .write(codes);
                }
            }
        }
    };
    shuffle(0);
    for chunk in 0..operands.chunks {
        let start = chunk * CHUNK_BYTES;
        if R == 4 {
            _mm_prefetch::<_MM_HINT_T1>(operands.panel.wrapping_add(start + ahead).cast());
            _mm_prefetch::<_MM_HINT_T1>(operands.panel.wrapping_add(start + ahead + 64).cast());
        }
        shuffle(chunk + 1);
        // SAFETY: the panel has this chunk, and `shuffled` has each row's quads of it.
        unsafe {
            let (quads, weights) = (
                shuffled.add(chunk % 2).cast::<i32>(),
                operands.panel.add(start + CHUNK),
            );
            macro_rules! steps {
                ($($quad:literal)+) => {$(
                    if const { FOURS > $quad / 2 % 2 } {
                        two_quads::<R, $quad>(&mut sums, quads, weights);
                    } else {
                        for quad in [$quad, $quad + 1] {
                            let weights = weights.add(quad * QUAD).cast::<[__m256i; 2]>().read_unaligned();
                            for (row, sums) in sums.iter_mut().enumerate() {
                                one_quad(sums, quads.add(row * CHUNK / 4 + quad).cast(), weights);
                            }
                        }
                    }
                )+};
            }
            steps!(0 2 4 6);
        }
    }
    for spill in &operands.grouping.spills {
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: a spill names four bytes within each row.
            unsafe {
                let quad = operands.a.add(row * operands.stride + spill.row as usize);
                one_quad(sums, quad, bytemuck::cast(spill.weights));
            }
        }
    }
    sums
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
unsafe fn two_quads<const R: usize, const Q: usize>(
    sums: &mut [[__m256i; 2]; R],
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
                if let Some([left, right]) = sums.get_mut($row) {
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
        const { assert!(R <= 4) };
        rows!(0 1 2 3);
    }
}
