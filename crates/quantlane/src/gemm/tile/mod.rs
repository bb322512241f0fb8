//! The tiles: one for each instruction set, all with the same sums.
//!
//! A tile owns its name, its shape and the format of its weights. The driver sees none of them but
//! through [`Packed`].

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod panels;
#[cfg(target_arch = "x86_64")]
mod vnni;
mod widening;

pub(super) use panels::Packed;

use crate::context::Context;
use crate::error::Result;
use crate::simd::target::AnyTarget;
use crate::view::View;
use panels::Panels;

/// Packs `b`, which is `[depth, columns]`, for the context's tile. `sums` gets each column's sum.
pub(super) fn pack(
    cx: &Context,
    op: &'static str,
    b: &View<i8>,
    sums: &mut [i32],
) -> Result<Box<dyn Packed>> {
    macro_rules! with {
        ($tile:expr) => {
            Box::new(Panels::new(cx, op, $tile, b, sums)?)
        };
    }
    Ok(match cx.target() {
        AnyTarget::Portable(target) => with!(widening::Widening(target)),
        #[cfg(target_arch = "x86_64")]
        AnyTarget::Haswell(target) => avx2::pack(cx, op, target, b, sums)?,
        #[cfg(target_arch = "x86_64")]
        AnyTarget::Skylake(target) => avx2::pack(cx, op, target, b, sums)?,
        #[cfg(target_arch = "x86_64")]
        AnyTarget::AlderLake(target) => with!(vnni::Vnni(target)),
        #[cfg(target_arch = "x86_64")]
        AnyTarget::CascadeLake(target) => with!(vnni::Vnni(target)),
        #[cfg(target_arch = "x86_64")]
        AnyTarget::IceLake(target) => with!(vnni::Vnni(target)),
        #[cfg(target_arch = "x86_64")]
        AnyTarget::SapphireRapids(target) => amx::pack(cx, op, target, b, sums)?,
        #[cfg(target_arch = "aarch64")]
        AnyTarget::Neon(target) => with!(arm::Mlal(target)),
        #[cfg(target_arch = "aarch64")]
        AnyTarget::Dotprod(target) => with!(arm::Sdot(target)),
        #[cfg(target_arch = "aarch64")]
        AnyTarget::I8mm(target) => with!(arm::Mmla(target)),
    })
}
