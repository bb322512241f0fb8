//! `portable`: only what every CPU of the target has.

use std::panic::{RefUnwindSafe, UnwindSafe};

use fearless_simd::i8x32;
use fearless_simd::prelude::*;

use super::widening::Widening;
use super::{Arch, Baseline, Kernels, Level, Native};
use crate::error::Result;
use crate::gemm::tile::{Packed, Packing};
use crate::simd::Ints;
use crate::simd::target::{Dot, Target};

/// A target at the baseline level, with the instructions of `E` as well.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AtBaseline<E>(pub(super) E);

/// Instructions that work on the baseline's registers. Holding one proves that the CPU has them.
pub(crate) trait Extension:
    Copy + Send + Sync + UnwindSafe + RefUnwindSafe + 'static
{
    /// As [`Target::level`].
    #[inline(always)]
    fn level(self) -> Level {
        Level::Baseline
    }

    /// As [`Target::vectorize`].
    fn vectorize<R>(self, f: impl FnOnce() -> R) -> R;
}

impl<E: Extension> Target for AtBaseline<E> {
    type S = Baseline;
    type Unit = Ints<Baseline>;
    const REGISTER_UNITS: usize = Native::REGISTERS / 4;

    #[inline(always)]
    fn simd(self) -> Baseline {
        Native::baseline()
    }

    #[inline(always)]
    fn level(self) -> Level {
        self.0.level()
    }

    #[inline(always)]
    fn vectorize<R>(self, f: impl FnOnce() -> R) -> R {
        self.0.vectorize(f)
    }

    #[inline(always)]
    fn splat(self, lane: i32) -> Self::Unit {
        Ints::splat(self.simd(), lane)
    }

    #[inline(always)]
    fn widen(self, weights: [i8; 32]) -> Self::Unit {
        let (low, high) = i8x32::load_array(self.simd(), weights).widen();
        low.combine(high).bitcast()
    }
}

impl<E: Extension> Dot<2> for AtBaseline<E> {
    #[inline(always)]
    fn add(self, sums: Self::Unit, activations: Self::Unit, weights: Self::Unit) -> Self::Unit {
        Native::add_pairs(sums, activations.bitcast(), weights.bitcast())
    }
}

/// The baseline alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

impl Extension for Portable {
    #[inline(never)]
    fn vectorize<R>(self, f: impl FnOnce() -> R) -> R {
        f()
    }
}

impl Kernels<2> for Portable {
    type Target = AtBaseline<Self>;

    fn detect() -> Option<Self> {
        Some(Self)
    }

    fn target(self) -> Self::Target {
        AtBaseline(self)
    }

    fn pack(self, packing: &mut Packing) -> Result<Box<dyn Packed>> {
        packing.boxed(Widening(self.target()))
    }
}
