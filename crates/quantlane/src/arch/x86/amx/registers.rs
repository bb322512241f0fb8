//! AMX: eight matrix registers of 16 rows by 64 bytes, and their product.
//!
//! Rust has no stable intrinsics for them, and an `asm!` can only declare which it changes. The
//! compiler never allocates these registers, so they keep their contents from one to the next.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::marker::PhantomData;
use std::sync::LazyLock;

use super::{Extent, TMM_BYTES, TMM_ROWS};
use crate::arch::x86::avx512_vnni::IceLake;

/// An `asm!` that changes every register.
macro_rules! reset {
    ($($arguments:tt)+) => {
        asm!(
            $($arguments)+,
            out("tmm0") _, out("tmm1") _, out("tmm2") _, out("tmm3") _,
            out("tmm4") _, out("tmm5") _, out("tmm6") _, out("tmm7") _,
        )
    };
}

/// Proves that the CPU has AMX's 8-bit products, and that this process may use them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Permit(());

impl Permit {
    pub(super) fn ask(_: IceLake) -> Option<Self> {
        static USABLE: LazyLock<bool> = LazyLock::new(|| cpu_has_it() && system_allows_it());
        USABLE.then_some(Self(()))
    }

    /// Configures this thread's registers, which other libraries may have left in any shape. That
    /// takes about 100 ns.
    ///
    /// # Safety
    /// Nothing else may use the thread's registers until the result is dropped.
    pub(super) unsafe fn registers(self) -> Registers {
        /// Palette 1, each register's width as a u16 from byte 16, and its height from byte 48.
        static SHAPES: [u8; 64] = {
            let (mut bytes, mut register) = ([0; 64], 0);
            bytes[0] = 1;
            while register < 8 {
                bytes[16 + 2 * register] = TMM_BYTES as u8;
                bytes[48 + register] = TMM_ROWS as u8;
                register += 1;
            }
            bytes
        };
        // SAFETY: `self` proves the instruction, which reads these 64 bytes.
        unsafe {
            reset!("ldtilecfg [{}]", in(reg) &SHAPES, options(readonly, nostack, preserves_flags))
        };
        Registers(PhantomData)
    }
}

/// Only for a CPU with AVX-512, which has this leaf of CPUID, and `xgetbv`.
fn cpu_has_it() -> bool {
    const TILE_AND_INT8: u32 = 0b11 << 24;
    const CONFIG_AND_DATA: u64 = 0b11 << 17;
    // SAFETY: AVX-512 is detected only where the system has enabled the instruction.
    let saved = unsafe { _xgetbv(0) };
    __cpuid_count(7, 0).edx & TILE_AND_INT8 == TILE_AND_INT8
        && saved & CONFIG_AND_DATA == CONFIG_AND_DATA
}

/// Linux kills a process that uses the registers without asking, since they enlarge its signal
/// frames. The answer holds for every thread. Other systems are untested, and keep to VNNI.
fn system_allows_it() -> bool {
    const ARCH_PRCTL: i64 = 158;
    const ARCH_REQ_XCOMP_PERM: i64 = 0x1023;
    const XFEATURE_XTILEDATA: i64 = 18;
    if !cfg!(all(target_os = "linux", target_pointer_width = "64")) {
        return false;
    }
    let error: i64;
    // SAFETY: this system call touches none of our memory, and only the named registers.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") ARCH_PRCTL => error,
            in("rdi") ARCH_REQ_XCOMP_PERM,
            in("rsi") XFEATURE_XTILEDATA,
            lateout("rcx") _,
            lateout("r11") _,
            options(nomem, nostack),
        );
    }
    error == 0
}

/// One thread's configured registers. 0 to 3 hold a square of sums, 4 and 5 the codes of its upper
/// and lower half, and 6 and 7 the weights of its left and right half.
pub(super) struct Registers(PhantomData<*const ()>);

macro_rules! load {
    ($instruction:literal, $register:tt, $from:expr, $stride:expr) => {
        asm!(
            concat!($instruction, " ", $register, ", [{} + {}]"),
            in(reg) $from,
            in(reg) $stride,
            out($register) _,
            options(readonly, nostack, preserves_flags),
        )
    };
}

macro_rules! store {
    ($register:literal, $to:expr, $stride:expr) => {
        asm!(
            concat!("tilestored [{} + {}], ", $register),
            in(reg) $to,
            in(reg) $stride,
            options(nostack, preserves_flags),
        )
    };
}

/// Runs `$instruction` with `$register` as its first operand, which is all that it changes.
macro_rules! update {
    ($instruction:literal, $register:tt $(, $operand:literal)*) => {
        asm!(
            concat!($instruction, " ", $register $(, ", ", $operand)*),
            out($register) _,
            options(nomem, nostack, preserves_flags),
        )
    };
}

impl Registers {
    #[inline(always)]
    pub(super) fn clear(&self) {
        // SAFETY: the registers are configured, and ours.
        unsafe {
            update!("tilezero", "tmm0");
            update!("tilezero", "tmm1");
            update!("tilezero", "tmm2");
            update!("tilezero", "tmm3");
        }
    }

    /// Adds [`TMM_BYTES`] products to each sum, wrapping. The weights are as `vpdpbusd` takes them: a
    /// row has four for each column. Their loads are hinted to pass through L1, which leaves it to
    /// the codes.
    ///
    /// # Safety
    /// Each half's codes are an address and a stride, and must be [`TMM_ROWS`] rows of
    /// [`TMM_BYTES`]. The weights must be as many rows, `stride` apart, and as wide for each half.
    #[inline(always)]
    pub(super) unsafe fn multiply(
        &self,
        Extent { tall, wide }: Extent,
        [upper, lower]: [(*const u8, usize); 2],
        weights: *const u8,
        stride: usize,
    ) {
        // SAFETY: the caller's contract, and the registers are configured and ours.
        unsafe {
            load!("tileloadd", "tmm4", upper.0, upper.1);
            load!("tileloaddt1", "tmm6", weights, stride);
            update!("tdpbusd", "tmm0", "tmm4", "tmm6");
            if wide {
                load!("tileloaddt1", "tmm7", weights.add(TMM_BYTES), stride);
                update!("tdpbusd", "tmm1", "tmm4", "tmm7");
            }
            if tall {
                load!("tileloadd", "tmm5", lower.0, lower.1);
                update!("tdpbusd", "tmm2", "tmm5", "tmm6");
                if wide {
                    update!("tdpbusd", "tmm3", "tmm5", "tmm7");
                }
            }
        }
    }

    /// Writes the sums, in rows that are `stride` bytes apart.
    ///
    /// # Safety
    /// The extent's rows and columns must be writable.
    #[inline(always)]
    pub(super) unsafe fn store(&self, Extent { tall, wide }: Extent, to: *mut u8, stride: usize) {
        // SAFETY: the caller's contract, and the registers are configured and ours.
        unsafe {
            store!("tmm0", to, stride);
            if wide {
                store!("tmm1", to.add(TMM_BYTES), stride);
            }
            if tall {
                store!("tmm2", to.add(TMM_ROWS * stride), stride);
                if wide {
                    store!("tmm3", to.add(TMM_ROWS * stride + TMM_BYTES), stride);
                }
            }
        }
    }
}

impl Drop for Registers {
    /// Spares each later context switch 8 KiB, and lets the core sleep deeply.
    fn drop(&mut self) {
        // SAFETY: the registers are ours.
        unsafe { reset!("tilerelease", options(nomem, nostack, preserves_flags)) };
    }
}
