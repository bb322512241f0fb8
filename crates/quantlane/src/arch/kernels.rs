//! What an instruction set provides.

use super::{AnyKernels, Arch, Level, Native, with_kernels};
use crate::error::Result;
use crate::gemm::tile::{Packed, Packing};
use crate::simd::target::{Dot, Target};

/// One form of an instruction set, whose deepest dot product adds `KR` terms to a lane. Holding one
/// proves that the CPU has it.
pub(crate) trait Kernels<const KR: usize>: Copy {
    /// What generic microkernels are compiled for. Sets that share it share their code.
    type Target: Dot<KR> + Dot<2>;

    /// Whether Winograd's method, on products of i16, can beat this set's own tile.
    const WINOGRAD: bool = false;

    fn detect() -> Option<Self>;

    fn target(self) -> Self::Target;

    /// Chooses a tile for a matrix, and packs for it.
    fn pack(self, packing: &mut Packing) -> Result<Box<dyn Packed>>;
}

impl AnyKernels {
    pub(crate) const PORTABLE: Self = Self::Portable(super::portable::Portable);

    #[inline]
    pub(crate) fn level(self) -> Level {
        with_kernels!(self, kernels => kernels.target().level())
    }

    /// These kernels if they have no [`Dot<4>`], or else plain ones that the CPU has too.
    pub(crate) fn without_quads(self) -> Self {
        fn kr<const KR: usize>(_: impl Kernels<KR>) -> usize {
            KR
        }
        match with_kernels!(self, kernels => kr(kernels)) {
            2 => self,
            _ => Native::PAIRS.detect(0).unwrap_or(Self::PORTABLE),
        }
    }
}
