//! The Arm tiles: plain NEON, `sdot` and `usmmla`.
//!
//! The last two instructions have no stable intrinsics, so each is one line of assembly.

use std::arch::aarch64::*;
use std::arch::asm;

use super::panels::Tile;
use crate::gemm::sweep::{Ahead, Microkernel, Panel, Sums};
use crate::simd::target::Portable;
use crate::simd::target::arm::{Dotprod, I8mm, registers, unit};
use crate::simd::{LANES, four, unroll};

/// One row's sums.
type RowSums = [int32x4_t; 4];

/// Declares a tile that is one unit wide, and whose loop over `$step` bytes is `$function`.
macro_rules! tile {
    ($name:ident($target:ty): $text:literal, $function:ident, $rows:literal rows,
     step $step:literal, height $height:literal, offset $offset:literal) => {
        #[derive(Clone, Copy)]
        pub(super) struct $name(pub(super) $target);

        impl Tile for $name {
            const NAME: &str = $text;
            const STEP: usize = $step;
            const HEIGHT: usize = $height;
        }

        impl Microkernel for $name {
            type Target = $target;
            type Notes = ();
            const ROWS: usize = $rows;
            const UNITS: usize = 1;
            const OFFSET: u8 = $offset;

            #[inline(always)]
            fn target(self) -> $target {
                self.0
            }

            #[inline(always)]
            unsafe fn multiply<const R: usize, const V: usize>(
                self,
                rows: [*const u8; R],
                panel: Panel<()>,
                ahead: Ahead,
                mut sums: Sums<Self, R, V>,
            ) -> Sums<Self, R, V> {
                let mut all = [registers(sums[0][0]); R];
                unroll!(r < R => all[r] = registers(sums[r][0]));
                // SAFETY: the caller's contract, and the token proves the function's instruction.
                all = unsafe { $function(rows, panel, ahead, all) };
                unroll!(r < R => sums[r][0] = unit(all[r]));
                sums
            }
        }
    };
}

tile!(Mlal(Portable): "neon", mlal, 4 rows, step 8, height 1, offset 0);
tile!(Sdot(Dotprod): "neon sdot", sdot, 4 rows, step 16, height 4, offset 128);
tile!(Mmla(I8mm): "neon usmmla", mmla, 4 rows, step 8, height 8, offset 0);

/// # Safety
/// `from` must have a `T` at `offset`.
#[inline(always)]
unsafe fn read<T>(from: *const u8, offset: usize) -> T {
    // SAFETY: the caller's contract.
    unsafe { from.add(offset).cast::<T>().read_unaligned() }
}

/// Widens both sides to i16, and multiplies a row of weights by one lane of activations.
///
/// # Safety
/// As [`Microkernel::multiply`].
#[inline(always)]
unsafe fn mlal<const R: usize>(
    rows: [*const u8; R],
    panel: Panel<()>,
    ahead: Ahead,
    mut sums: [RowSums; R],
) -> [RowSums; R] {
    // SAFETY: the panel and every row reach `k + 8`, and the target has NEON.
    unsafe {
        for k in (0..panel.depth).step_by(8) {
            ahead.prefetch::<R>(k / 4);
            let mut a = [vdupq_n_s16(0); R];
            unroll!(r < R => a[r] = vreinterpretq_s16_u16(vmovl_u8(read(rows[r], k))));
            macro_rules! lanes {
                ($($lane:literal)+) => {$(
                    let weights: int8x16_t = read(panel.bytes.as_ptr(), (k + $lane) * LANES);
                    let (left, right) = (vmovl_s8(vget_low_s8(weights)), vmovl_high_s8(weights));
                    unroll!(r < R => sums[r] = [
                        vmlal_laneq_s16::<$lane>(sums[r][0], vget_low_s16(left), a[r]),
                        vmlal_high_laneq_s16::<$lane>(sums[r][1], left, a[r]),
                        vmlal_laneq_s16::<$lane>(sums[r][2], vget_low_s16(right), a[r]),
                        vmlal_high_laneq_s16::<$lane>(sums[r][3], right, a[r]),
                    ]);
                )+};
            }
            lanes!(0 1 2 3 4 5 6 7);
        }
    }
    sums
}

/// `sdot` is signed on both sides, so this multiplies `a - 128`.
///
/// # Safety
/// As [`Microkernel::multiply`], on a CPU with the instruction.
#[inline(always)]
unsafe fn sdot<const R: usize>(
    rows: [*const u8; R],
    panel: Panel<()>,
    ahead: Ahead,
    mut sums: [RowSums; R],
) -> [RowSums; R] {
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn by_lane<const LANE: usize>(
        mut sum: int32x4_t,
        weights: int8x16_t,
        a: uint8x16_t,
    ) -> int32x4_t {
        // SAFETY: the feature has the instruction, which touches only the named registers.
        unsafe {
            asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
                inout(vreg) sum,
                in(vreg) weights,
                in(vreg) a,
                const LANE,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }
    // SAFETY: the panel and every row reach `k + 16`, and the CPU has the instruction.
    unsafe {
        for k in (0..panel.depth).step_by(16) {
            ahead.prefetch::<R>(k / 4);
            let mut a = [vdupq_n_u8(0); R];
            unroll!(r < R => a[r] = veorq_u8(read(rows[r], k), vdupq_n_u8(128)));
            macro_rules! lanes {
                ($($lane:literal)+) => {$(
                    let weights: [int8x16_t; 4] = read(panel.bytes.as_ptr(), (k + 4 * $lane) * LANES);
                    unroll!(r < R => sums[r] = four!(|i| by_lane::<$lane>(sums[r][i], weights[i], a[r])));
                )+};
            }
            lanes!(0 1 2 3);
        }
    }
    sums
}

/// `usmmla` multiplies two rows by two columns, eight deep. An odd row is paired with itself.
///
/// # Safety
/// As [`sdot`].
#[inline(always)]
unsafe fn mmla<const R: usize>(
    rows: [*const u8; R],
    panel: Panel<()>,
    ahead: Ahead,
    mut sums: [RowSums; R],
) -> [RowSums; R] {
    #[inline]
    #[target_feature(enable = "i8mm")]
    fn square(mut sum: int32x4_t, a: uint8x16_t, weights: int8x16_t) -> int32x4_t {
        // SAFETY: the feature has the instruction, which touches only the named registers.
        unsafe {
            asm!(
                "usmmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sum,
                in(vreg) a,
                in(vreg) weights,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }
    // SAFETY: the panel and every row reach `k + 8`, and the CPU has the instruction.
    unsafe {
        // For each pair of rows and of columns: two sums of the first row, then two of the second.
        let mut squares = [[vdupq_n_s32(0); LANES / 2]; 2];
        for k in (0..panel.depth).step_by(8) {
            ahead.prefetch::<R>(k / 4);
            let weights: [int8x16_t; LANES / 2] = read(panel.bytes.as_ptr(), k * LANES);
            unroll!(pair < R.div_ceil(2) => {
                let a = vcombine_u8(read(rows[2 * pair], k), read(rows[(2 * pair + 1).min(R - 1)], k));
                unroll!(i < LANES / 2 => squares[pair][i] = square(squares[pair][i], a, weights[i]));
            });
        }
        unroll!(r < R => sums[r] = four!(|i| {
            let left = vreinterpretq_s64_s32(squares[r / 2][2 * i]);
            let right = vreinterpretq_s64_s32(squares[r / 2][2 * i + 1]);
            let own = if r.is_multiple_of(2) { vzip1q_s64(left, right) } else { vzip2q_s64(left, right) };
            vaddq_s32(sums[r][i], vreinterpretq_s32_s64(own))
        }));
    }
    sums
}
