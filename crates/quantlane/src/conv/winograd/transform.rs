//! The three transforms of F(4x4, 3x3), scaled so that they stay in integers.
//!
//! The usual filter transform has twenty-fourths in it. Multiplied by 24 on both axes it is
//! integral, and the result is 576 times the true sum. Its last row would then be 24 and overflow,
//! so a factor of 4 moves from there to the last column of the output transform. Transformed codes
//! lie within ±25,500 and filters within ±18,432, so both fit i16.

use fearless_simd::prelude::*;

/// The side of a tile of output.
pub(super) const OUT: usize = 4;

/// The side of a tile of input, and of a transformed one.
pub(super) const SIDE: usize = OUT + 2;

/// The points of a transformed tile.
pub(super) const POINTS: usize = SIDE * SIDE;

/// Codes are taken less this, which halves the largest sum.
pub(super) const CENTRE: u8 = 128;

/// A constant input transforms to this one point, and is multiplied by 36.
pub(super) const CONSTANT_POINT: usize = SIDE + 1;

/// Products wrap, so a sum is known only modulo 2^32 / 64. That decides it while it is within
/// ±2^25, as it is whenever the magnitudes of a filter's weights total less than this.
pub(super) const HEAVIEST: u32 = (1 << 25) / CENTRE as u32;

/// One axis of the filter transform.
pub(super) fn filter([a, b, c]: [i16; 3]) -> [i16; SIDE] {
    [
        6 * a,
        -4 * (a + b + c),
        -4 * (a - b + c),
        a + 2 * b + 4 * c,
        a - 2 * b + 4 * c,
        6 * c,
    ]
}

/// The inverse of [`filter`].
pub(super) fn unfilter([a, b, c, _, _, f]: [i16; SIDE]) -> [i16; 3] {
    [a / 6, (c / 4 - b / 4) / 2, f / 6]
}

/// One axis of the input transform.
#[inline(always)]
pub(super) fn input<S: Simd, V: SimdInt<S>>([a, b, c, d, e, f]: [V; SIDE]) -> [V; SIDE] {
    let (even, odd) = (e - (c << 2), d - (b << 2));
    let (near, far) = (e - c, d - b);
    [
        ((a - c) << 2) + near,
        even + odd,
        even - odd,
        near + (far << 1),
        near - (far << 1),
        f - d - (far << 2),
    ]
}

/// One axis of the output transform.
#[inline(always)]
pub(super) fn output<S: Simd, V: SimdInt<S>>([a, b, c, d, e, f]: [V; SIDE]) -> [V; OUT] {
    let (sums, differences) = ([b + c, d + e], [b - c, d - e]);
    let twice = differences[1] << 1;
    [
        a + sums[0] + sums[1],
        differences[0] + twice,
        sums[0] + (sums[1] << 2),
        differences[0] + ((twice + f) << 2),
    ]
}

/// Divides the result of the output transform by 576.
#[inline(always)]
pub(super) fn unscale<S: Simd, V: SimdInt<S, Element = i32>>(x: V) -> V {
    /// Its product with 9 is 1, modulo 2^32.
    const NINTH: i32 = 0x38e3_8e39;
    (x * NINTH) >> 6
}
