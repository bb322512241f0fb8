//! Dot-product instructions, which are chosen apart from the vector [`Level`]: a CPU may have
//! 512-bit dot products, and yet lack what generic kernels need at that width.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
pub(crate) mod amx;
#[cfg(target_arch = "aarch64")]
pub(crate) mod arm;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use fearless_simd::i16x32;
use fearless_simd::prelude::*;

use super::{Baseline, Ints, Level, baseline};

/// A vector level together with some dot-product instructions. Holding one proves that the CPU
/// has both.
pub(crate) trait Target: Copy + Send + Sync + 'static {
    type S: Simd;
    /// A unit of 32-bit lanes, in the registers that the dot products take. Any 64 bytes are one.
    type Unit: Copy;
    /// The units that the registers hold.
    const UNITS: usize;

    fn simd(self) -> Self::S;

    fn level(self) -> Level;

    /// Runs `f`, which must be `#[inline(always)]`, as a function with all of these instructions.
    fn vectorize<R>(self, f: impl FnOnce() -> R) -> R;

    /// A unit with `lane` in every lane.
    fn splat(self, lane: i32) -> Self::Unit;

    /// A unit of 32 i8, each widened to i16.
    fn widen(self, weights: [i8; 32]) -> Self::Unit;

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

/// An instruction that adds `DEPTH` products to each 32-bit lane, wrapping. At depth 2 it multiplies
/// i16 by i16, and at depth 4 codes by i8.
pub(crate) trait Dot<const DEPTH: usize>: Target {
    /// What must be subtracted from each code first, modulo 256: 128 where codes are read as signed.
    const OFFSET: u8 = 0;

    fn add(self, sums: Self::Unit, activations: Self::Unit, weights: Self::Unit) -> Self::Unit;
}

/// What every CPU of the target has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

/// The items of a [`Target`] at the baseline level.
macro_rules! at_baseline {
    () => {
        type S = Baseline;
        type Unit = Ints<Baseline>;
        const UNITS: usize = if cfg!(target_arch = "aarch64") { 8 } else { 4 };

        #[inline(always)]
        fn simd(self) -> Baseline {
            baseline()
        }

        #[inline(always)]
        fn level(self) -> Level {
            Level::Baseline
        }

        #[inline(always)]
        fn splat(self, lane: i32) -> Self::Unit {
            Ints::splat(baseline(), lane)
        }

        #[inline(always)]
        fn widen(self, weights: [i8; 32]) -> Self::Unit {
            let (low, high) = fearless_simd::i8x32::load_array(baseline(), weights).widen();
            low.combine(high).bitcast()
        }
    };
}
#[cfg(target_arch = "aarch64")]
use at_baseline;

impl Target for Portable {
    at_baseline!();

    #[inline(never)]
    fn vectorize<R>(self, f: impl FnOnce() -> R) -> R {
        f()
    }
}

impl Dot<2> for Portable {
    #[inline(always)]
    fn add(self, sums: Self::Unit, activations: Self::Unit, weights: Self::Unit) -> Self::Unit {
        let (a, w): (i16x32<Baseline>, i16x32<Baseline>) =
            (activations.bitcast(), weights.bitcast());
        sums + a.pairwise_dot_product(w)
    }
}

/// One of the [`Target`]s.
#[derive(Clone, Copy, Debug)]
pub(crate) enum AnyTarget {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Haswell(x86::Haswell),
    #[cfg(target_arch = "x86_64")]
    Skylake(x86::Skylake),
    #[cfg(target_arch = "x86_64")]
    AlderLake(x86::AlderLake),
    #[cfg(target_arch = "x86_64")]
    CascadeLake(x86::CascadeLake),
    #[cfg(target_arch = "x86_64")]
    IceLake(x86::IceLake),
    #[cfg(target_arch = "x86_64")]
    SapphireRapids((x86::IceLake, amx::Amx)),
    #[cfg(target_arch = "aarch64")]
    Neon(Portable),
    #[cfg(target_arch = "aarch64")]
    Dotprod(arm::Dotprod),
    #[cfg(target_arch = "aarch64")]
    I8mm(arm::I8mm),
}

/// Evaluates `$quads` with `$target` as the token in `$any` if that has [`Dot<4>`], and otherwise
/// `$pairs`, for which it has [`Dot<2>`].
macro_rules! by_depth {
    ($any:expr, $target:ident => $quads:expr, $pairs:expr) => {{
        use $crate::simd::target::AnyTarget;
        match $any {
            AnyTarget::Portable($target) => $pairs,
            #[cfg(target_arch = "x86_64")]
            AnyTarget::Haswell($target) => $pairs,
            #[cfg(target_arch = "x86_64")]
            AnyTarget::Skylake($target) => $pairs,
            #[cfg(target_arch = "x86_64")]
            AnyTarget::AlderLake($target) => $quads,
            #[cfg(target_arch = "x86_64")]
            AnyTarget::CascadeLake($target) => $quads,
            #[cfg(target_arch = "x86_64")]
            AnyTarget::IceLake($target) => $quads,
            #[cfg(target_arch = "x86_64")]
            AnyTarget::SapphireRapids(($target, _)) => $quads,
            #[cfg(target_arch = "aarch64")]
            AnyTarget::Neon($target) => $pairs,
            #[cfg(target_arch = "aarch64")]
            AnyTarget::Dotprod($target) => $quads,
            #[cfg(target_arch = "aarch64")]
            AnyTarget::I8mm($target) => $quads,
        }
    }};
}
pub(crate) use by_depth;

impl AnyTarget {
    #[inline]
    pub(crate) fn level(self) -> Level {
        by_depth!(self, target => target.level(), target.level())
    }

    /// This target if it has no [`Dot<4>`], or else a plain one that it includes.
    pub(crate) fn without_quads(self) -> Self {
        std::cfg_select! {
            target_arch = "x86_64" => {
                let has_quads = by_depth!(self, _target => true, false);
                let avx2 = x86::Haswell::detect().filter(|_| has_quads);
                avx2.map_or(self, Self::Haswell)
            }
            _ => { Self::Portable(Portable) }
        }
    }
}
