//! `registers.rs` on AVX512-VNNI, so that the rest of the AMX tile can be tested without AMX. It reads and writes the
//! same bytes as the instructions do. `--cfg quantlane_soft_amx` puts it in their place.
//!
//! Bochs cannot run the instructions themselves: it lacks XFD, without which Linux does not enable them.

use std::arch::x86_64::*;
use std::cell::Cell;

use super::{Extent, TMM_BYTES, TMM_ROWS};
use crate::arch::x86::avx512_vnni::IceLake;

#[derive(Clone, Copy, Debug)]
pub(super) struct Permit(());

impl Permit {
    pub(super) fn ask(_: IceLake) -> Option<Self> {
        Some(Self(()))
    }

    /// # Safety
    /// None is needed.
    pub(super) unsafe fn registers(self) -> Registers {
        Registers(bytemuck::Zeroable::zeroed())
    }
}

/// The left and right halves of each row of sums. It exists only where the CPU is an [`IceLake`].
pub(super) struct Registers([[Cell<__m512i>; 2]; 2 * TMM_ROWS]);

impl Registers {
    pub(super) fn clear(&self) {
        for sums in self.0.as_flattened() {
            sums.set(bytemuck::Zeroable::zeroed());
        }
    }

    /// # Safety
    /// Each half's codes are an address and a stride, and must be [`TMM_ROWS`] rows of [`TMM_BYTES`]. The weights must
    /// be as many rows, `stride` apart, and as wide for each half.
    #[target_feature(enable = "avx512vnni")]
    pub(super) unsafe fn multiply(
        &self,
        extent: Extent,
        codes: [(*const u8, usize); 2],
        weights: *const u8,
        stride: usize,
    ) {
        self.each(extent, |row, side, sums| {
            let (codes, pitch) = codes[row / TMM_ROWS];
            // SAFETY: the caller's contract.
            let add = |sums, k| unsafe {
                let quad = codes
                    .add(row % TMM_ROWS * pitch + 4 * k)
                    .cast::<i32>()
                    .read_unaligned();
                let weights = _mm512_loadu_si512(weights.add(k * stride + side * TMM_BYTES).cast());
                _mm512_dpbusd_epi32(sums, _mm512_set1_epi32(quad), weights)
            };
            sums.set((0..TMM_ROWS).fold(sums.get(), add));
        });
    }

    /// # Safety
    /// The extent's rows and columns must be writable.
    pub(super) unsafe fn store(&self, extent: Extent, to: *mut u8, stride: usize) {
        // SAFETY: the caller's contract.
        self.each(extent, |row, side, sums| unsafe {
            let to = to.add(row * stride + side * TMM_BYTES);
            to.cast::<__m512i>().write_unaligned(sums.get());
        });
    }

    /// Visits the sums that are in use, with their row and side.
    #[inline(always)]
    fn each(&self, Extent { tall, wide }: Extent, visit: impl Fn(usize, usize, &Cell<__m512i>)) {
        for row in 0..TMM_ROWS << usize::from(tall) {
            for side in 0..=usize::from(wide) {
                visit(row, side, &self.0[row][side]);
            }
        }
    }
}
