//! 32-bit Arm. Its NEON has no stable intrinsics, so generic kernels are scalar, and the hottest have a twin in assembly.

pub(super) mod neon;

mod routines;

use fearless_simd::Fallback;

use super::packed_rows::PackedRows;
use super::{Arch, Level};
use crate::simd::Routine;

pub(crate) struct Arm32;

impl Arch for Arm32 {
    type Baseline = Fallback;
    type Scratch = PackedRows;

    #[inline(always)]
    fn baseline() -> Fallback {
        Fallback::new()
    }

    #[inline(always)]
    unsafe fn run_routine(level: Level, routine: Routine, runs: [*mut u8; 3], len: usize) -> bool {
        // SAFETY: the caller's contract.
        matches!(level, Level::Neon32(neon) if unsafe { routines::run(neon, routine, runs, len) })
    }

    #[inline(always)]
    unsafe fn zip_four<T, const INVERSE: bool>(
        level: Level,
        whole: *mut T,
        parts: [*mut T; 4],
        len: usize,
    ) -> usize {
        match level {
            // SAFETY: the caller's contract.
            Level::Neon32(neon) => unsafe {
                routines::zip_four::<T, INVERSE>(neon, whole, parts, len)
            },
            Level::Baseline => 0,
        }
    }
}

/// Assembly with NEON and VFPv4, whatever the target's features. It may use the registers that a function may.
macro_rules! assembly {
    ([$($line:expr),+ $(,)?], $($operands:tt)*) => {
        std::arch::asm!(".fpu neon-vfpv4", $($line,)+ $($operands)* clobber_abi("C"))
    };
}
use assembly;
