//! Hints that a cache line will be wanted. Its address need not exist.

#![allow(unsafe_code)]

macro_rules! hint {
    ($(#[$doc:meta])* $name:ident: $x86:ident, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name(_address: *const u8) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: SSE is part of x86-64, and a prefetch accesses no memory.
            unsafe {
                use std::arch::x86_64::{$x86, _mm_prefetch};
                _mm_prefetch::<$x86>(_address.cast());
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: every 64-bit Arm CPU has the instruction, which accesses no memory.
            unsafe {
                std::arch::asm!($arm, in(reg) _address, options(readonly, nostack, preserves_flags));
            }
        }
    };
}

hint! {
    /// Into the L1 cache.
    soon: _MM_HINT_T0, "prfm pldl1keep, [{}]"
}
hint! {
    /// Into the L2 cache.
    later: _MM_HINT_T1, "prfm pldl2keep, [{}]"
}
