//! The vector layer under the kernels: run-time dispatch, and arithmetic with one answer.
//!
//! The register width belongs to the [`Level`], and no kernel names it. A kernel that keeps one
//! element size uses the level's own vectors, such as `S::f32s`. One that converts between codes
//! and floats works on units of [`LANES`], each of which is one, two or four registers.

mod codes;
mod divisor;
pub(crate) mod fixed_order;
mod halves;
pub(crate) mod math;
pub(crate) mod partial;
mod routine;
pub(crate) mod target;

use fearless_simd::prelude::*;

use crate::element::Element;

pub(crate) use crate::arch::{Level, dispatch, hot_loop};
pub(crate) use codes::{Byte, round_to_i32};
pub(crate) use divisor::Divisor;
pub(crate) use halves::Half;
pub(crate) use routine::Routine;

/// The elements of a unit: a cache line of 32-bit values, whose codes fill the narrowest register.
pub(crate) const LANES: usize = 16;

/// A unit of floats.
pub(crate) type Floats<S> = fearless_simd::f32x16<S>;

/// A unit of integers.
pub(crate) type Ints<S> = fearless_simd::i32x16<S>;

/// The codes of up to four units, as bytes.
pub(crate) type Codes<S> = fearless_simd::u8x64<S>;

/// The elements that an [`Elementwise`] kernel takes at a time: a cache line of codes.
pub(crate) const BLOCK: usize = 4 * LANES;

/// One block of elements.
pub(crate) type Block<T> = [T; BLOCK];

/// An elementwise operation, written once for every instruction set.
///
/// Tails run through the same code, padded or overlapped, so position cannot change a result.
pub(crate) trait Elementwise: Copy + Sync {
    type A: Element;
    /// The second operand, or `()` if there is none.
    type B: bytemuck::Pod;
    type Out: Element;

    /// Must be `#[inline(always)]`.
    fn apply<S: Simd>(self, simd: S, a: &Block<Self::A>, b: &Block<Self::B>) -> Block<Self::Out>;

    /// The same operation on the same types, for an architecture that has it in assembly.
    #[inline(always)]
    fn routine(self) -> Option<Routine> {
        None
    }
}

/// The `i`th vector of `values`.
#[inline(always)]
pub(crate) fn load<S: Simd, V: SimdBase<S>>(simd: S, values: &[V::Element], i: usize) -> V {
    V::from_slice(simd, &values[i * V::LEN..][..V::LEN])
}

/// Makes `vector` the `i`th vector of `values`.
#[inline(always)]
pub(crate) fn store<S: Simd, V: SimdBase<S>>(vector: V, values: &mut [V::Element], i: usize) {
    vector.store_slice(&mut values[i * V::LEN..][..V::LEN]);
}

/// 0 in the first lane, 1 in the next, and so on.
#[inline(always)]
pub(crate) fn lane_numbers<S: Simd>(simd: S) -> Ints<S> {
    Ints::load_array(simd, std::array::from_fn(|lane| lane as i32))
}

/// Reduces each of [`LANES`] units to a lane of one, by `|a, b| $combine` of neighbours, then of neighbouring pairs,
/// and so on.
macro_rules! reduce_each {
    ($units:expr, |$a:ident, $b:ident| $combine:expr) => {{
        let mut units = $units;
        let _ = $crate::simd::four!(|round| for i in 0..$crate::simd::LANES >> (round + 1) {
            let ($a, $b) = units[2 * i].deinterleave(units[2 * i + 1]);
            units[i] = $combine;
        });
        units[0]
    }};
}
pub(crate) use reduce_each;

/// Interleaves `N` vectors, a power of two, element by element. If they have `N` lanes, that is a
/// transposition.
#[inline(always)]
pub(crate) fn interleave<S: Simd, V: SimdBase<S>, const N: usize>(mut vectors: [V; N]) -> [V; N] {
    macro_rules! rounds {
        ($($least:literal)+) => {$(
            if const { N >= $least } {
                let old = vectors;
                for i in 0..N / 2 {
                    (vectors[2 * i], vectors[2 * i + 1]) = old[i].interleave(old[i + N / 2]);
                }
            }
        )+};
    }
    rounds!(2 4 8 16);
    vectors
}

/// `[f(0), f(1), f(2), f(3)]` for `|i| f(i)`. A closure might be compiled apart from its caller,
/// without the caller's target features.
macro_rules! four {
    (|$i:ident| $body:expr) => {
        $crate::simd::each!([0 1 2 3], |$i| $body)
    };
}
pub(crate) use four;

/// [`four`], for any list of indices.
macro_rules! each {
    ([$($index:literal)+], |$i:ident| $body:expr) => {
        [$({
            let $i: usize = $index;
            $body
        }),+]
    };
}
pub(crate) use each;

/// Runs `$body` for each `$i` below the constant `$count`, which is at most 8, as straight code.
/// The compiler would leave a long body in a loop, and so its arrays of registers in memory.
macro_rules! unroll {
    ($i:ident < $count:expr => $body:expr) => {{
        const { assert!($count <= 8) };
        $crate::simd::unroll!(@ [0 1 2 3 4 5 6 7] $i < $count => $body);
    }};
    (@ [$($index:literal)+] $i:ident < $count:expr => $body:expr) => {$(
        if const { $index < $count } {
            // Computed, since a literal index past the end is an error even where it never runs.
            let $i: usize = std::convert::identity($index);
            $body;
        }
    )+};
}
pub(crate) use unroll;

/// Runs each step for every `$i` below `$count` before the next step. A chain of dependent steps
/// then overlaps with its neighbours, however few instructions the CPU looks ahead. Each must be
/// short, for the compiler to unroll its loop.
macro_rules! across {
    ($i:ident < $count:expr => $($step:expr),+) => {{$(
        #[allow(clippy::needless_range_loop)]
        for $i in 0..$count {
            $step;
        }
    )+}};
}
pub(crate) use across;
