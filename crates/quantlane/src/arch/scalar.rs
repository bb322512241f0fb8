//! Any other target, on which the portable kernels run in scalar code.

use fearless_simd::Fallback;

use super::Arch;

pub(crate) struct Scalar;

impl Arch for Scalar {
    type Baseline = Fallback;
    type Scratch = ();

    #[inline(always)]
    fn baseline() -> Fallback {
        Fallback::new()
    }
}
