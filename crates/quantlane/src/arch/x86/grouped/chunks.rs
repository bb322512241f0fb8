//! Feeds a grouped tile its operands, a chunk at a time.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::arrange::NEGATED;
use super::grouping::{CHUNK, CHUNK_BYTES, Grouping};
use crate::gemm::microkernel::{Panel, Prefetch};
use crate::simd::unroll;

/// Two chunks of each row. In memory, since a broadcast from there needs no vector port.
pub(super) type Shuffled<const R: usize> = MaybeUninit<[[__m256i; R]; 2]>;

/// The chunks of a panel and its rows. Each is shuffled while the one before is multiplied, which hides the round trip.
pub(super) struct Chunks<'a, const FOURS: usize, const R: usize> {
    pub(super) count: usize,
    rows: [*const u8; R],
    panel: *const u8,
    shuffled: &'a mut Shuffled<R>,
}

impl<'a, const FOURS: usize, const R: usize> Chunks<'a, FOURS, R> {
    /// # Safety
    /// The CPU must have AVX2, and each row must be as long as the panel is deep.
    #[inline(always)]
    pub(super) unsafe fn new(
        rows: [*const u8; R],
        panel: &Panel<'a, Grouping>,
        shuffled: &'a mut Shuffled<R>,
    ) -> Self {
        let mut chunks = Self {
            count: panel.depth / CHUNK,
            rows,
            panel: panel.bytes.as_ptr(),
            shuffled,
        };
        // SAFETY: the caller's contract.
        unsafe { chunks.shuffle(0) };
        chunks
    }

    /// The quads of each row and the weights of one chunk, which last until the next call.
    ///
    /// # Safety
    /// As [`new`](Self::new). The calls must count `chunk` up from 0, and stop short of `count`.
    #[inline(always)]
    pub(super) unsafe fn take(&mut self, chunk: usize, next: Prefetch) -> (*const i32, *const u8) {
        next.prefetch::<R>(8 * chunk);
        next.prefetch::<R>(8 * chunk + 4);
        // SAFETY: the caller's contract. The call before has shuffled this chunk into the other slot.
        unsafe {
            self.shuffle(chunk + 1);
            (
                self.slot(chunk).cast(),
                self.panel.add(chunk * CHUNK_BYTES + CHUNK),
            )
        }
    }

    #[inline(always)]
    fn slot(&mut self, chunk: usize) -> *mut [__m256i; R] {
        let slots = self.shuffled.as_mut_ptr().cast::<[__m256i; R]>();
        slots.wrapping_add(chunk % 2)
    }

    /// Gives that chunk of each row, if there is one, the order and the signs of the panel's.
    ///
    /// # Safety
    /// As [`new`](Self::new).
    #[inline(always)]
    unsafe fn shuffle(&mut self, chunk: usize) {
        if chunk >= self.count {
            return;
        }
        // SAFETY: the caller's contract, so the panel and every row have this chunk.
        unsafe {
            let control = _mm256_loadu_si256(self.panel.add(chunk * CHUNK_BYTES).cast());
            let negated = _mm256_cmpgt_epi8(control, _mm256_set1_epi8(NEGATED as i8 - 1));
            let mut codes = [control; R];
            unroll!(r < R => {
                codes[r] = _mm256_shuffle_epi8(_mm256_loadu_si256(self.rows[r].add(chunk * CHUNK).cast()), control);
                if FOURS > 0 {
                    codes[r] = _mm256_xor_si256(codes[r], negated);
                }
            });
            self.slot(chunk).write(codes);
        }
    }
}
