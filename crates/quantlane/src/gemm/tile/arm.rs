//! The Arm tiles: plain NEON, `sdot` and `usmmla`.
//!
//! The last two instructions have no stable intrinsics, so each is one line of assembly.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{CHUNK, Format, Operands, PANEL, Tile, sweep};

pub(super) const NEON: Tile = Tile {
    format: Format::Interleaved(1),
    activation_offset: 0,
    run: run_neon,
};
pub(super) const DOTPROD: Tile = Tile {
    format: Format::Interleaved(4),
    activation_offset: 128,
    run: run_dotprod,
};
pub(super) const I8MM: Tile = Tile {
    format: Format::Interleaved(8),
    activation_offset: 0,
    run: run_i8mm,
};

#[target_feature(enable = "neon")]
unsafe fn run_neon(mut operands: Operands) {
    sweep!(operands, neon, [4, 2, 1]);
}

#[target_feature(enable = "neon,dotprod")]
unsafe fn run_dotprod(mut operands: Operands) {
    sweep!(operands, dotprod, [4, 2, 1]);
}

#[target_feature(enable = "neon,i8mm")]
unsafe fn run_i8mm(mut operands: Operands) {
    sweep!(operands, i8mm, [4, 2, 1]);
}

/// Widens both sides to i16, and multiplies a row of weights by one lane of activations.
///
/// # Safety
/// The operands must have `R` rows.
#[inline]
#[target_feature(enable = "neon")]
unsafe fn neon<const R: usize>(operands: &Operands) -> [[int32x4_t; 4]; R] {
    let mut sums = [[vdupq_n_s32(0); 4]; R];
    for k in (0..operands.chunks * CHUNK).step_by(8) {
        let mut a = [vdupq_n_s16(0); R];
        for (row, a) in a.iter_mut().enumerate() {
            // SAFETY: every row reaches `k + 8`.
            *a = vreinterpretq_s16_u16(vmovl_u8(unsafe { operands.activations(row, k) }));
        }
        macro_rules! lanes {
            ($($lane:literal)+) => {$(
                // SAFETY: so does the panel.
                let weights: int8x16_t = unsafe { operands.weights((k + $lane) * PANEL) };
                let (left, right) = (vmovl_s8(vget_low_s8(weights)), vmovl_high_s8(weights));
                for (sums, a) in sums.iter_mut().zip(a) {
                    *sums = [
                        vmlal_laneq_s16::<$lane>(sums[0], vget_low_s16(left), a),
                        vmlal_high_laneq_s16::<$lane>(sums[1], left, a),
                        vmlal_laneq_s16::<$lane>(sums[2], vget_low_s16(right), a),
                        vmlal_high_laneq_s16::<$lane>(sums[3], right, a),
                    ];
                }
            )+};
        }
        lanes!(0 1 2 3 4 5 6 7);
    }
    sums
}

/// `sdot` is signed on both sides, so this multiplies `a - 128`, and the epilogue adds it back.
///
/// # Safety
/// The operands must have `R` rows.
#[inline]
#[target_feature(enable = "neon,dotprod")]
unsafe fn dotprod<const R: usize>(operands: &Operands) -> [[int32x4_t; 4]; R] {
    let mut sums = [[vdupq_n_s32(0); 4]; R];
    for k in (0..operands.chunks * CHUNK).step_by(16) {
        let mut a = [vdupq_n_u8(0); R];
        for (row, a) in a.iter_mut().enumerate() {
            // SAFETY: every row reaches `k + 16`.
            *a = veorq_u8(unsafe { operands.activations(row, k) }, vdupq_n_u8(128));
        }
        macro_rules! lanes {
            ($($lane:literal)+) => {$(
                // SAFETY: so does the panel.
                let weights: [int8x16_t; 4] = unsafe { operands.weights((k + 4 * $lane) * PANEL) };
                for (sums, a) in sums.iter_mut().zip(a) {
                    for (sum, weights) in sums.iter_mut().zip(weights) {
                        // SAFETY: this function's features include the instruction, which touches
                        // only the named registers.
                        unsafe {
                            asm!(
                                concat!("sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[", $lane, "]"),
                                inout(vreg) *sum,
                                in(vreg) weights,
                                in(vreg) a,
                                options(pure, nomem, nostack, preserves_flags),
                            );
                        }
                    }
                }
            )+};
        }
        lanes!(0 1 2 3);
    }
    sums
}

/// `usmmla` multiplies two rows by two columns, eight deep. An odd row is paired with itself.
///
/// # Safety
/// The operands must have `R` rows, which is at most 4.
#[inline]
#[target_feature(enable = "neon,i8mm")]
unsafe fn i8mm<const R: usize>(operands: &Operands) -> [[int32x4_t; 4]; R] {
    // For each pair of rows and of columns: two sums of the first row, then two of the second.
    let mut squares = [[vdupq_n_s32(0); PANEL / 2]; 2];
    for k in (0..operands.chunks * CHUNK).step_by(8) {
        // SAFETY: the panel reaches `k + 8`.
        let weights: [int8x16_t; PANEL / 2] = unsafe { operands.weights(k * PANEL) };
        for (pair, squares) in squares.iter_mut().enumerate().take(R.div_ceil(2)) {
            let rows = (2 * pair, (2 * pair + 1).min(R - 1));
            // SAFETY: so does every row.
            let a = unsafe {
                vcombine_u8(
                    operands.activations(rows.0, k),
                    operands.activations(rows.1, k),
                )
            };
            for (square, weights) in squares.iter_mut().zip(weights) {
                // SAFETY: this function's features include the instruction, which touches only the
                // named registers.
                unsafe {
                    asm!(
                        "usmmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                        inout(vreg) *square,
                        in(vreg) a,
                        in(vreg) weights,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
            }
        }
    }
    std::array::from_fn(|row| {
        std::array::from_fn(|i| {
            let [left, right] =
                [2 * i, 2 * i + 1].map(|i| vreinterpretq_s64_s32(squares[row / 2][i]));
            vreinterpretq_s32_s64(if row % 2 == 0 {
                vzip1q_s64(left, right)
            } else {
                vzip2q_s64(left, right)
            })
        })
    })
}
