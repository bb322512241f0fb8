//! The steps that an architecture may have better instructions for, each in generic code.

use bytemuck::cast;
use fearless_simd::prelude::*;
use fearless_simd::{i8x16, i16x32, u8x16, u8x32, u16x16, u16x32};
use half::f16;

use super::{Isa, Level};
use crate::simd::{Block, Codes, Floats, Ints, LANES, Routine, each};

/// The alignment that [`Arch::stream`] needs.
pub(crate) const STREAM_ALIGN: usize = 16;

/// What an architecture provides to all of its instruction sets. Every method must be
/// `#[inline(always)]`, and give the result that it gives here.
pub(crate) trait Arch: Sized {
    /// The vectors that every CPU of the target has.
    type Baseline: Simd;
    /// What a tile keeps of a thread's block of rows, beside a pointer to each.
    type Scratch: Default;
    /// How many of the baseline's registers a kernel may count on.
    const REGISTERS: usize = 16;
    /// The fewest lanes of f32 at which a level has a fused multiply-add. By default, more than any has.
    const FMA_LANES: usize = 2 * LANES;
    /// The set whose products of i16 stand in for 8-bit dot products, where weights need nine bits.
    const PAIRS: Isa = Isa::Portable;

    fn baseline() -> Self::Baseline;

    /// Adds to each lane the products of its two i16, wrapping.
    #[inline(always)]
    fn add_pairs<S: Simd>(sums: Ints<S>, a: i16x32<S>, b: i16x32<S>) -> Ints<S> {
        sums + a.pairwise_dot_product(b)
    }

    /// Hints that a line will be wanted in the L1 cache. Its address need not exist.
    #[inline(always)]
    fn prefetch_l1(_address: *const u8) {}

    /// The same for the L2 cache.
    #[inline(always)]
    fn prefetch_l2(_address: *const u8) {}

    /// A non-temporal store of `value`, whose size is a multiple of [`STREAM_ALIGN`]. Arm cores
    /// notice a stream of whole lines by themselves.
    ///
    /// # Safety
    /// `to` must be aligned, and start writable room for it. This thread must call
    /// [`fence`](Self::fence) before anything else touches those bytes.
    #[inline(always)]
    unsafe fn stream<T>(value: T, to: *mut u8) {
        // SAFETY: the caller's contract.
        unsafe { to.cast::<T>().write_unaligned(value) }
    }

    /// Orders this thread's non-temporal stores before whatever it does next.
    #[inline(always)]
    fn fence() {}

    /// Runs the routine on `len` elements of the output and of its inputs. If it gives `false` it has written nothing.
    ///
    /// # Safety
    /// Those that it takes must have `len` elements of its types, a multiple of [`LANES`] above 0. An input may be the
    /// output, but may not otherwise overlap it.
    #[inline(always)]
    unsafe fn run_routine(_: Level, _: Routine, _runs: [*mut u8; 3], _len: usize) -> bool {
        false
    }

    /// Interleaves some of the first `len` elements of the `parts` into `whole`, or the `INVERSE`. It gives how many.
    ///
    /// # Safety
    /// Each part must have `len` elements, and `whole` four times that, at any alignment and apart from each other.
    #[inline(always)]
    unsafe fn zip_four<T, const INVERSE: bool>(
        _: Level,
        _whole: *mut T,
        _parts: [*mut T; 4],
        _len: usize,
    ) -> usize {
        0
    }

    /// Whether the level has masked loads and stores.
    #[inline(always)]
    fn has_masks<S: Simd>(_: S) -> bool {
        false
    }

    /// `bytes` from `from`, then zeros.
    ///
    /// # Safety
    /// The level must have masks. The bytes must be readable, and no more than a block.
    #[inline(always)]
    unsafe fn masked_load<S: Simd>(_: S, _from: *const u8, _bytes: usize) -> Codes<S> {
        unreachable!("the level has no masks")
    }

    /// Writes the first `bytes` of `codes`.
    ///
    /// # Safety
    /// The level must have masks. The bytes must be writable, and no more than a block.
    #[inline(always)]
    unsafe fn masked_store<S: Simd>(_codes: Codes<S>, _to: *mut u8, _bytes: usize) {
        unreachable!("the level has no masks")
    }

    /// A unit of codes, as floats.
    #[inline(always)]
    fn codes_to_f32<S: Simd>(simd: S, codes: [u8; LANES], signed: bool) -> Floats<S> {
        let bytes = u8x16::load_array(simd, codes);
        let (low, high) = if signed {
            bytes.bitcast::<i8x16<S>>().widen()
        } else {
            let (low, high) = bytes.widen();
            (low.bitcast(), high.bitcast())
        };
        let (low, high) = low.combine(high).widen();
        low.combine(high).to_float()
    }

    /// Two units of u8 codes, as i16.
    #[inline(always)]
    fn codes_to_i16<S: Simd>(simd: S, codes: [u8; 2 * LANES]) -> i16x32<S> {
        let (low, high) = u8x32::load_array(simd, codes).widen();
        low.combine(high).bitcast()
    }

    /// The nearest code to each `value + zero`.
    #[inline(always)]
    fn saturate<S: Simd>(_: S, values: [Ints<S>; 4], zero: i16, signed: bool) -> Codes<S> {
        let low: i16x32<S> = values[0].saturating_narrow(values[1]).saturating_add(zero);
        let high: i16x32<S> = values[2].saturating_narrow(values[3]).saturating_add(zero);
        if signed {
            low.saturating_narrow(high).bitcast()
        } else {
            let low: u16x32<S> = low.max(0).bitcast();
            low.saturating_narrow(high.max(0).bitcast())
        }
    }

    /// Unit `i` of a block of codes as floats, in any order that
    /// [`saturate_permuted`](Self::saturate_permuted) undoes.
    #[inline(always)]
    fn permuted_to_f32<S: Simd>(simd: S, codes: &Block<u8>, i: usize, signed: bool) -> Floats<S> {
        Self::codes_to_f32(simd, codes.as_chunks().0[i], signed)
    }

    /// The nearest codes to values in the order of [`permuted_to_f32`](Self::permuted_to_f32).
    #[inline(always)]
    fn saturate_permuted<S: Simd>(simd: S, values: [Ints<S>; 4], signed: bool) -> Codes<S> {
        Self::saturate(simd, values, 0, signed)
    }

    /// Rounds to the nearest integer, ties to even. Instruction sets agree only within `i32`'s range.
    #[inline(always)]
    fn round_to_i32<S: Simd>(_: S, x: Floats<S>) -> Ints<S> {
        x.round_ties_even().to_int()
    }

    /// Half a unit of f16, exactly.
    #[inline(always)]
    fn f16x8_to_f32<S: Simd>(_: S, bits: [u16; 8]) -> [f32; 8] {
        bits.map(|bits| f16::from_bits(bits).to_f32_const())
    }

    /// Half a unit, rounded to nearest, ties to even.
    #[inline(always)]
    fn f32x8_to_f16<S: Simd>(_: S, values: [f32; 8]) -> [u16; 8] {
        values.map(|value| f16::from_f32_const(value).to_bits())
    }

    /// [`f16x8_to_f32`](Self::f16x8_to_f32), on a whole unit.
    #[inline(always)]
    fn f16_to_f32<S: Simd>(simd: S, bits: u16x16<S>) -> Floats<S> {
        widen_by_eights::<Self, S>(simd, bits)
    }

    /// [`f32x8_to_f16`](Self::f32x8_to_f16), on a whole unit.
    #[inline(always)]
    fn f32_to_f16<S: Simd>(simd: S, values: Floats<S>) -> u16x16<S> {
        narrow_by_eights::<Self, S>(simd, values)
    }
}

#[inline(always)]
pub(super) fn widen_by_eights<A: Arch, S: Simd>(simd: S, bits: u16x16<S>) -> Floats<S> {
    let eights: [[u16; 8]; 2] = cast(bits.to_array());
    Floats::load_array(
        simd,
        cast(each!([0 1], |i| A::f16x8_to_f32(simd, eights[i]))),
    )
}

#[inline(always)]
pub(super) fn narrow_by_eights<A: Arch, S: Simd>(simd: S, values: Floats<S>) -> u16x16<S> {
    let eights: [[f32; 8]; 2] = cast(values.to_array());
    u16x16::load_array(
        simd,
        cast(each!([0 1], |i| A::f32x8_to_f16(simd, eights[i]))),
    )
}
