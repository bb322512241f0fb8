//! SSE2 alone, in generic code: all of 32-bit x86, and what x86-64 falls back on.

use fearless_simd::{Level, Sse2};

use crate::arch::Arch;

pub(crate) struct Plain;

impl Arch for Plain {
    type Baseline = Sse2;
    type Scratch = ();

    #[inline(always)]
    fn baseline() -> Sse2 {
        Level::baseline().as_sse2().expect("the target has SSE2")
    }
}
