//! The register widths that generic kernels are compiled for.

/// The vector instructions that generic kernels are compiled for. Holding one proves that the CPU
/// has them.
///
/// `fearless_simd`'s own dispatch would promote a forced level to the compile-time baseline, and
/// compile every kernel for levels that have no tests here.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Level {
    /// What every CPU of the target has: see [`Arch::baseline`](super::Arch::baseline).
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    /// AVX-512 as Ice Lake and Zen 4 have it.
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    /// The baseline, with [routines](crate::simd::Routine) in assembly.
    #[cfg(all(
        target_arch = "arm",
        target_endian = "little",
        any(target_os = "linux", target_os = "android")
    ))]
    Neon32(super::arm32::neon::Neon32),
}

/// Evaluates `$body` with `$simd` as `$level`'s token, compiled with that level's features.
/// Whatever the body calls must be `#[inline(always)]` to be compiled with them too.
macro_rules! dispatch {
    ($level:expr, $simd:ident => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::arch::Level::Avx2(token) => $crate::arch::dispatch!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::arch::Level::Avx512(token) => $crate::arch::dispatch!(@with token, $simd => $body),
            _ => $crate::arch::dispatch!(@with <$crate::arch::Native as $crate::arch::Arch>::baseline(), $simd => $body),
        }
    };
    (@with $token:expr, $simd:ident => $body:expr) => {{
        let $simd = $token;
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
    }};
}
pub(crate) use dispatch;
