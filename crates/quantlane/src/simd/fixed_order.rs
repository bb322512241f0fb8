//! The order in which floats are summed. It is part of every result, so unlike the register width
//! it never varies.

use std::ops::Add;

use fearless_simd::prelude::*;

use super::Floats;

/// A long sum takes its terms in rounds of this many.
pub(crate) const ROUND: usize = 32;

/// The terms of a round that [`quarters`] leaves apart.
pub(crate) const STRANDS: usize = ROUND / 4;

/// Adds terms `i`, `i + 8`, `i + 16` and `i + 24` of a round.
#[inline(always)]
pub(crate) fn quarters<T: Add<Output = T>>([a, b, c, d]: [T; 4]) -> T {
    (a + b) + (c + d)
}

/// Adds the strands.
#[inline(always)]
pub(crate) fn strands<T: Add<Output = T>>([a, b, c, d, e, f, g, h]: [T; STRANDS]) -> T {
    quarters([a + e, b + f, c + g, d + h])
}

/// Adds the terms of a round that lies across the lanes of two units.
#[inline(always)]
pub(crate) fn round<S: Simd>([low, high]: [Floats<S>; 2]) -> f32 {
    let ((a, b), (c, d)) = (low.split(), high.split());
    strands(quarters([a, b, c, d]).to_array())
}
