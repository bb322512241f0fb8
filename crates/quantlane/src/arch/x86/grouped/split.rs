//! The grouped tile for Zen 1 and Zen 2, which have four vector pipes and multiply on only one.
//!
//! Widening a `vpmaddubsw` result takes a second multiply, and there that halves the rate. This tile keeps two i16 sums
//! in its place: of the results, wrapping, and of their high bytes. What the first has beyond 256 times the second is
//! the sum of the low bytes, so together they give the exact sum. That is one more instruction, on pipes that were idle.

use std::arch::asm;
use std::arch::x86_64::*;

use super::chunks::{Chunks, Shuffled};
use super::grouping::{CHUNK, CHUNK_BYTES, Grouping};
use super::steps::{Loop, QUAD, Steps, add_spills};
use crate::arch::x86::ymm::Unit;
use crate::arch::{Arch, Native};
use crate::gemm::microkernel::{Panel, Prefetch};
use crate::simd::{each, unroll};

/// The chunks of a run: the low bytes of their results still sum to an i16.
const RUN: usize = i16::MAX as usize / u8::MAX as usize / (CHUNK / 4);

/// How far ahead of itself one row asks for weights.
const AHEAD: usize = 2 * CHUNK_BYTES;

/// Whether this CPU is AMD's family 17h, or Hygon's copy of it.
pub(crate) fn has_one_multiplier() -> bool {
    static ANSWER: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        let signature = __cpuid(1).eax;
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        matches!(
            (&__cpuid(0).ebx.to_le_bytes(), family),
            (b"Auth", 0x17) | (b"Hygo", 0x18)
        )
    });
    *ANSWER
}

#[derive(Clone, Copy)]
pub(crate) struct SplitSums<T>(pub(crate) T);

impl<T: Steps<Unit = Unit>> Loop for SplitSums<T> {
    type Target = T;
    const NAME: &str = "avx2 split";
    const MR: usize = 2;
    /// They gain less here than their spills cost.
    const HALF_FOURS: bool = false;

    #[inline(always)]
    fn target(self) -> T {
        self.0
    }

    #[inline(always)]
    unsafe fn multiply<const FOURS: usize, const R: usize, const V: usize>(
        rows: [*const u8; R],
        panel: Panel<Grouping>,
        next: Prefetch,
        mut sums: [[Unit; V]; R],
    ) -> [[Unit; V]; R] {
        let mut shuffled = Shuffled::uninit();
        // SAFETY: the caller's contract, and the chunks are taken in order.
        unsafe {
            let mut chunks = Chunks::<FOURS, R>::new(rows, &panel, &mut shuffled);
            let mut chunk = 0;
            while chunk < chunks.count {
                let (mut parts, end) = ([Parts::zero(); R], chunks.count.min(chunk + RUN));
                while chunk < end {
                    let (quads, weights) = chunks.take(chunk, next);
                    add_chunk::<FOURS, R>(&mut parts, quads, weights);
                    chunk += 1;
                }
                unroll!(r < R => sums[r][0] = parts[r].added_to(sums[r][0]));
            }
            add_spills::<T, R, V>(rows, panel.metadata, sums)
        }
    }
}

/// Adds a chunk of each row times its weights. A step is one quad of one row, and its products are taken up three steps
/// later: any sooner, their additions would fill the scheduler while they wait, which costs a fifth of the rate.
///
/// # Safety
/// The CPU must have AVX2. `quads` must hold a chunk of each row, and `weights` a chunk's.
#[inline(always)]
unsafe fn add_chunk<const FOURS: usize, const R: usize>(
    parts: &mut [Parts; R],
    quads: *const i32,
    weights: *const u8,
) {
    assert!(R <= 2);
    // SAFETY: the caller's contract.
    unsafe {
        let mut ring = [[_mm256_setzero_si256(); 2]; 4];
        macro_rules! steps {
            ($($step:literal)+) => {$(
                if const { R == 1 && $step <= 8 } {
                    Native::prefetch_l1(weights.wrapping_add(AHEAD + $step * QUAD));
                }
                if const { $step < 8 * R } {
                    ring[$step % 4] = products::<$step, R>(quads, weights);
                }
                if let Some(due) = usize::checked_sub($step, 3) && due < 8 * R {
                    let (parts, first, second) = (&mut parts[due / 2 % R], ring[due % 4], ring[(due + 1) % 4]);
                    if FOURS == 0 {
                        parts.take(first);
                    } else if due % 2 == 0 {
                        parts.take(each!([0 1], |i| _mm256_add_epi16(first[i], second[i])));
                    }
                }
            )+};
        }
        steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
    }
}

/// The pairs of products of one step. The steps take two quads of each row in turn.
///
/// # Safety
/// As [`add_chunk`].
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn products<const STEP: usize, const R: usize>(
    quads: *const i32,
    weights: *const u8,
) -> Unit {
    let (x, y);
    // SAFETY: the instructions are AVX2's, and read only the quad and its weights.
    unsafe {
        asm!(
            "vpbroadcastd {y}, [{quads} + {row} + 4 * {quad}]",
            "vpmaddubsw {x}, {y}, [{weights} + {bytes} * {quad}]",
            "vpmaddubsw {y}, {y}, [{weights} + {bytes} * {quad} + 32]",
            x = out(ymm_reg) x,
            y = out(ymm_reg) y,
            quads = in(reg) quads,
            weights = in(reg) weights,
            row = const STEP / 2 % R * CHUNK,
            quad = const STEP / 2 / R * 2 + STEP % 2,
            bytes = const QUAD,
            options(readonly, nostack, preserves_flags),
        );
    }
    [x, y]
}

/// The i16 sums of one row, two for each column.
#[derive(Clone, Copy)]
struct Parts {
    wrapped: Unit,
    high: Unit,
}

impl Parts {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn zero() -> Self {
        let zero = [_mm256_setzero_si256(); 2];
        Self {
            wrapped: zero,
            high: zero,
        }
    }

    /// In assembly, or the compiler would regroup the additions and run out of registers.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn take(&mut self, [x, y]: Unit) {
        // SAFETY: the instructions are AVX2's, and touch only the named registers.
        unsafe {
            asm!(
                "vpaddw {wrapped0}, {wrapped0}, {x}",
                "vpsraw {x}, {x}, 8",
                "vpaddw {wrapped1}, {wrapped1}, {y}",
                "vpsraw {y}, {y}, 8",
                "vpaddw {high0}, {high0}, {x}",
                "vpaddw {high1}, {high1}, {y}",
                wrapped0 = inout(ymm_reg) self.wrapped[0],
                wrapped1 = inout(ymm_reg) self.wrapped[1],
                high0 = inout(ymm_reg) self.high[0],
                high1 = inout(ymm_reg) self.high[1],
                x = inout(ymm_reg) x => _,
                y = inout(ymm_reg) y => _,
                options(nomem, nostack, preserves_flags),
            );
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn added_to(self, mut sums: Unit) -> Unit {
        for (i, sums) in sums.iter_mut().enumerate() {
            let low = _mm256_sub_epi16(self.wrapped[i], _mm256_slli_epi16::<8>(self.high[i]));
            *sums = _mm256_add_epi32(*sums, _mm256_madd_epi16(low, _mm256_set1_epi16(1)));
            *sums = _mm256_add_epi32(
                *sums,
                _mm256_madd_epi16(self.high[i], _mm256_set1_epi16(256)),
            );
        }
        sums
    }
}
