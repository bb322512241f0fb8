//! Dot-product instructions, which are chosen apart from the vector [`Level`]: a CPU may have
//! 512-bit dot products, and yet lack what generic kernels need at that width.

#![allow(unsafe_code)]

use std::panic::{RefUnwindSafe, UnwindSafe};

use fearless_simd::i16x32;
use fearless_simd::prelude::*;

use super::{Ints, Level, unroll};

/// A vector level together with some dot-product instructions. Holding one proves that the CPU
/// has both.
pub(crate) trait Target: Copy + Send + Sync + UnwindSafe + RefUnwindSafe + 'static {
    type S: Simd;
    /// A unit of 32-bit lanes, in the registers that the dot products take. Any 64 bytes are one.
    type Unit: Copy;
    /// The units that the registers hold.
    const REGISTER_UNITS: usize;

    fn simd(self) -> Self::S;

    fn level(self) -> Level;

    /// Runs `f`, which must be `#[inline(always)]`, as a function with all of these instructions.
    fn vectorize<R>(self, f: impl FnOnce() -> R) -> R;

    /// A unit with `lane` in every lane.
    fn splat(self, lane: i32) -> Self::Unit;

    /// A unit of 32 i8, each widened to i16.
    fn widen(self, weights: [i8; 32]) -> Self::Unit;

    /// The even bytes of a unit of i8 and the odd ones, each widened to i16.
    #[inline(always)]
    fn split(self, weights: Self::Unit) -> [Self::Unit; 2] {
        let pairs: i16x32<Self::S> = self.ints(weights).bitcast();
        [
            self.unit(((pairs << 8u32) >> 8u32).bitcast()),
            self.unit((pairs >> 8u32).bitcast()),
        ]
    }

    #[inline(always)]
    fn unit(self, ints: Ints<Self::S>) -> Self::Unit {
        const { assert!(size_of::<Self::Unit>() == size_of::<Ints<Self::S>>()) };
        // SAFETY: any 64 bytes are a unit.
        unsafe { std::mem::transmute_copy(&ints) }
    }

    #[inline(always)]
    fn ints(self, unit: Self::Unit) -> Ints<Self::S> {
        const { assert!(size_of::<Self::Unit>() == size_of::<Ints<Self::S>>()) };
        // SAFETY: the vector is laid out as 16 i32, and `self` proves its token.
        unsafe { std::mem::transmute_copy(&unit) }
    }
}

/// An instruction that adds `KR` products to each 32-bit lane, wrapping. If that is 2 it multiplies
/// i16 by i16, and if 4, codes by i8.
pub(crate) trait Dot<const KR: usize>: Target {
    /// What must be subtracted from each code first, modulo 256: 128 where codes are read as signed.
    const OFFSET: u8 = 0;

    /// Whether [`slide`](Self::slide) pays, as it does with more multipliers than load ports.
    const SLIDES: bool = false;

    fn add(self, sums: Self::Unit, activations: Self::Unit, weights: Self::Unit) -> Self::Unit;

    /// Adds to sum `r` the products of the three `activations` from `r` on, and loads each only once.
    #[inline(always)]
    fn slide(
        self,
        mut sums: [Self::Unit; 4],
        activations: &[[u8; 64]; 6],
        weights: &[[u8; 64]; 3],
    ) -> [Self::Unit; 4] {
        let unit =
            |bytes: [u8; 64]| self.unit(Ints::load_array(self.simd(), bytemuck::cast(bytes)));
        unroll!(r < 4 => unroll!(tap < 3 => sums[r] = self.add(sums[r], unit(activations[r + tap]), unit(weights[tap]))));
        sums
    }
}
