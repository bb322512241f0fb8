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
pub(crate) mod prefetch;
pub(crate) mod stream;
pub(crate) mod target;

use fearless_simd::prelude::*;

use crate::element::Element;

pub(crate) use codes::{Byte, round_to_i32, widen_codes};
pub(crate) use divisor::Divisor;
pub(crate) use halves::Half;

/// The vector instructions that generic kernels are compiled for. Holding one proves that the CPU
/// has them.
///
/// `fearless_simd`'s own dispatch would promote a forced level to the compile-time baseline, and
/// compile every kernel for levels that have no tests here.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Level {
    /// What every CPU of the target has: see [`baseline`].
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    /// AVX-512 as Ice Lake and Zen 4 have it.
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
}

std::cfg_select! {
    all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse2") => {
        pub(crate) use fearless_simd::Sse2 as Baseline;
    }
    all(target_arch = "aarch64", target_feature = "neon") => {
        pub(crate) use fearless_simd::Neon as Baseline;
    }
    all(target_arch = "wasm32", target_feature = "simd128") => {
        pub(crate) use fearless_simd::WasmSimd128 as Baseline;
    }
    _ => {
        pub(crate) use fearless_simd::Fallback as Baseline;
    }
}

/// SSE2 on x86, NEON on 64-bit Arm, SIMD128 on wasm if it is enabled, and otherwise scalar code.
#[inline(always)]
pub(crate) fn baseline() -> Baseline {
    std::cfg_select! {
        all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse2") => {
            fearless_simd::Level::baseline().as_sse2().expect("the target has SSE2")
        }
        all(target_arch = "aarch64", target_feature = "neon") => {
            fearless_simd::Level::baseline().as_neon().expect("the target has NEON")
        }
        all(target_arch = "wasm32", target_feature = "simd128") => {
            fearless_simd::Level::baseline().as_wasm_simd128().expect("the target has SIMD128")
        }
        _ => { fearless_simd::Fallback::new() }
    }
}

/// Evaluates `$body` with `$simd` as `$level`'s token, compiled with that level's features.
/// Whatever the body calls must be `#[inline(always)]` to be compiled with them too.
macro_rules! dispatch {
    ($level:expr, $simd:ident => $body:expr) => {
        match $level {
            $crate::simd::Level::Baseline => {
                $crate::simd::dispatch!(@with $crate::simd::baseline(), $simd => $body)
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2(token) => $crate::simd::dispatch!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512(token) => $crate::simd::dispatch!(@with token, $simd => $body),
        }
    };
    (@with $token:expr, $simd:ident => $body:expr) => {{
        let $simd = $token;
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
    }};
}
pub(crate) use dispatch;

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

/// Interleaves `N` vectors, a power of two, element by element. If they have `N` lanes, that is a
/// transposition.
#[inline(always)]
pub(crate) fn riffle<S: Simd, V: SimdBase<S>, const N: usize>(mut vectors: [V; N]) -> [V; N] {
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
