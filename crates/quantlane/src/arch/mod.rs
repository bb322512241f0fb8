//! Every intrinsic, feature test and microkernel that belongs to one architecture.
//!
//! A folder implements [`Arch`] once, and [`Kernels`] for each of its instruction sets, which
//! [`list`] names. The folders are private, so the rest of the crate sees only those two traits.

#![allow(unsafe_code)]

mod generic;
mod kernels;
mod level;
mod list;
mod portable;
mod table;
mod widening;

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(all(
    target_arch = "arm",
    target_endian = "little",
    any(target_os = "linux", target_os = "android")
))]
mod arm32;
#[cfg(any(
    target_arch = "aarch64",
    all(
        target_arch = "arm",
        target_endian = "little",
        any(target_os = "linux", target_os = "android")
    ),
    all(target_arch = "wasm32", target_feature = "simd128")
))]
mod packed_rows;
#[cfg(any(
    target_arch = "aarch64",
    all(
        target_arch = "arm",
        target_endian = "little",
        any(target_os = "linux", target_os = "android")
    )
))]
mod pairwise;
#[cfg(not(any(
    target_arch = "x86_64",
    target_arch = "aarch64",
    all(
        target_arch = "arm",
        target_endian = "little",
        any(target_os = "linux", target_os = "android")
    ),
    all(target_arch = "x86", target_feature = "sse2"),
    all(target_arch = "wasm32", target_feature = "simd128")
)))]
mod scalar;
#[cfg(all(target_arch = "x86", target_feature = "sse2"))]
#[path = "x86/sse2.rs"]
mod sse2;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod wasm;
#[cfg(target_arch = "x86_64")]
mod x86;

std::cfg_select! {
    target_arch = "x86_64" => { pub(crate) use x86::X86 as Native; }
    target_arch = "aarch64" => { pub(crate) use arm::Arm as Native; }
    all(target_arch = "arm", target_endian = "little", any(target_os = "linux", target_os = "android")) => {
        pub(crate) use arm32::Arm32 as Native;
    }
    all(target_arch = "x86", target_feature = "sse2") => { pub(crate) use sse2::Plain as Native; }
    all(target_arch = "wasm32", target_feature = "simd128") => { pub(crate) use wasm::Wasm as Native; }
    _ => { pub(crate) use scalar::Scalar as Native; }
}

pub(crate) use generic::{Arch, STREAM_ALIGN};
pub(crate) use kernels::Kernels;
pub(crate) use level::{Level, dispatch};
pub use list::Isa;
pub(crate) use list::{AnyKernels, with_kernels};

/// The vectors that every CPU of the target has.
pub(crate) type Baseline = <Native as Arch>::Baseline;

/// See [`Arch::Scratch`].
pub(crate) type Scratch = <Native as Arch>::Scratch;

/// Names the basic block that it is in, for `scripts/compare arm`. It is a comment in the assembly, with a `{}` for each
/// constant.
macro_rules! hot_loop {
    ($name:expr $(, $constant:expr)*) => {{
        #[cfg(target_arch = "aarch64")]
        #[allow(unsafe_code, unused_unsafe)]
        // SAFETY: it is no instruction.
        unsafe {
            std::arch::asm!(concat!("/* hot loop: ", $name, " */"), $(const $constant,)* options(nomem, nostack, preserves_flags));
        }
    }};
}
pub(crate) use hot_loop;
