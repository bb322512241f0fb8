//! Conversions between 8-bit codes and wider lanes.

use fearless_simd::i8x64;
use fearless_simd::prelude::*;

use super::{Block, Codes, Floats, Ints, LANES};
use crate::arch::{Arch, Native};
use crate::element::Code;

/// A code type's vector operations.
pub(crate) trait Byte: Code + Into<i32> {
    const SIGNED: bool;

    /// A unit of codes, as floats.
    #[inline(always)]
    fn to_f32<S: Simd>(simd: S, codes: [Self; LANES]) -> Floats<S> {
        Native::codes_to_f32(simd, bytemuck::cast(codes), Self::SIGNED)
    }

    /// The nearest code to each `value + zero`. `zero` must be a code.
    #[inline(always)]
    fn saturate<S: Simd>(simd: S, values: [Ints<S>; 4], zero: i32) -> Codes<S> {
        Native::saturate(simd, values, zero as i16, Self::SIGNED)
    }

    /// Rounds any `steps`. NaN gives 0, and what saturates from every zero point gives ±256.
    #[inline(always)]
    fn round<S: Simd>(simd: S, steps: Floats<S>) -> Ints<S> {
        let number = steps.simd_eq(steps).select(steps, Floats::splat(simd, 0.0));
        round_to_i32(simd, number.max(-256.0).min(256.0))
    }

    /// Unit `i` of a block of codes as floats, in an order of the instruction set's choosing that
    /// [`saturate_permuted`](Self::saturate_permuted) undoes.
    #[inline(always)]
    fn permuted_to_f32<S: Simd>(simd: S, codes: &Block<Self>, i: usize) -> Floats<S> {
        Native::permuted_to_f32(simd, bytemuck::cast_ref(codes), i, Self::SIGNED)
    }

    /// The nearest codes to values in the order of [`permuted_to_f32`](Self::permuted_to_f32).
    #[inline(always)]
    fn saturate_permuted<S: Simd>(simd: S, values: [Ints<S>; 4]) -> Codes<S> {
        Native::saturate_permuted(simd, values, Self::SIGNED)
    }

    /// The greater of each pair of codes.
    #[inline(always)]
    fn greater<S: Simd>(a: Codes<S>, b: Codes<S>) -> Codes<S> {
        if Self::SIGNED {
            let (a, b): (i8x64<S>, i8x64<S>) = (a.bitcast(), b.bitcast());
            a.max(b).bitcast()
        } else {
            a.max(b)
        }
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, block: &Block<Self>) -> Codes<S> {
        Codes::load_array_ref(simd, bytemuck::cast_ref(block))
    }

    #[inline(always)]
    fn block<S: Simd>(codes: Codes<S>) -> Block<Self> {
        bytemuck::cast(codes.to_array())
    }
}

impl Byte for u8 {
    const SIGNED: bool = false;
}

impl Byte for i8 {
    const SIGNED: bool = true;
}

/// Rounds to the nearest integer, ties to even. Instruction sets agree only within `i32`'s range.
#[inline(always)]
pub(crate) fn round_to_i32<S: Simd>(simd: S, x: Floats<S>) -> Ints<S> {
    Native::round_to_i32(simd, x)
}
