//! The vector layer under the kernels: run-time dispatch, and conversions with one answer.

mod codes;
mod halves;

use fearless_simd::prelude::*;

use crate::element::Element;

pub(crate) use codes::{Byte, round_to_i32};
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
}

/// SSE2 on x86, NEON on 64-bit Arm, SIMD128 on wasm if it is enabled, and otherwise scalar code.
#[inline(always)]
pub(crate) fn baseline() -> impl Simd {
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
        }
    };
    (@with $token:expr, $simd:ident => $body:expr) => {{
        let $simd = $token;
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
    }};
}
pub(crate) use dispatch;

/// The elements that an elementwise kernel takes at a time: one AVX2 register of bytes.
pub(crate) const BLOCK: usize = 32;

/// One block of elements.
pub(crate) type Block<T> = [T; BLOCK];

/// An elementwise operation, written once for every instruction set.
///
/// Tails run through the same code, padded or overlapped, so position cannot change a result.
pub(crate) trait Kernel: Copy + Sync {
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

/// `[f(0), f(1), f(2), f(3)]` for `|i| f(i)`. A closure might be compiled apart from its caller,
/// without the caller's target features.
macro_rules! four {
    (|$i:ident| $body:expr) => {
        [
            {
                let $i = 0usize;
                $body
            },
            {
                let $i = 1usize;
                $body
            },
            {
                let $i = 2usize;
                $body
            },
            {
                let $i = 3usize;
                $body
            },
        ]
    };
}
pub(crate) use four;
