//! Stores that go around the caches, and so need not read a line before they fill it.

#![allow(unsafe_code)]

/// The alignment that [`store`] needs.
pub(crate) const ALIGN: usize = 16;

/// Writes `value`, whose size is a multiple of [`ALIGN`].
///
/// # Safety
/// `to` must be aligned, and start writable room for it. This thread must call [`fence`] before
/// anything else touches those bytes.
#[inline(always)]
pub(crate) unsafe fn store<T>(value: T, to: *mut u8) {
    // SAFETY: the caller's contract, and SSE2 is part of x86-64.
    unsafe {
        std::cfg_select! {
            target_arch = "x86_64" => {
                use std::arch::x86_64::{__m128i, _mm_stream_si128};
                let pieces = (&raw const value).cast::<__m128i>();
                for i in 0..size_of::<T>() / ALIGN {
                    _mm_stream_si128(to.cast::<__m128i>().add(i), pieces.add(i).read_unaligned());
                }
            }
            // Arm cores notice a stream of whole lines by themselves.
            _ => { to.cast::<T>().write_unaligned(value) }
        }
    }
}

/// Orders this thread's streamed stores before whatever it does next.
#[inline(always)]
pub(crate) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
