//! Instruction sets: their names, their detection, and the proof that the CPU has one.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::error::{Error, Result, bail};
use crate::simd::Level;
#[cfg(target_arch = "aarch64")]
use crate::simd::target::arm;
use crate::simd::target::{AnyTarget, Portable};
#[cfg(target_arch = "x86_64")]
use crate::simd::target::{amx, x86};

/// An instruction set that the kernels can run on. All of them give the same bits.
///
/// [`Display`](fmt::Display) prints the name that [`FromStr`] and the `QUANTLANE_ISA` environment
/// variable accept, in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// `portable`: generic code, with only the instructions that every CPU of the target has.
    Portable,
    /// `AVX2`: x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// `AVX512-VNNI`: 512-bit vectors with 8-bit dot products. On Cascade Lake and Cooper Lake only
    /// the products are that wide.
    Avx512Vnni,
    /// `AVX-VNNI`: AVX2, with 256-bit dot products of 8-bit values.
    AvxVnni,
    /// `NEON`: any 64-bit Arm CPU.
    Neon,
    /// `NEON-dotprod`: NEON, with 8-bit dot products.
    NeonDotprod,
    /// `NEON-i8mm`: NEON, with 8-bit matrix products.
    NeonI8mm,
    /// `AVX512-BW`: AVX2, with 512-bit products. Skylake's Xeons have it, and no VNNI.
    Avx512Bw,
    /// `AMX`: `AVX512-VNNI`, with matrix registers for the products. Xeons have it since Sapphire
    /// Rapids. It needs Linux 5.16, and checking for it asks Linux to let the process use it.
    Amx,
}

impl Isa {
    /// Every instruction set, whether this CPU has it or not. Within an architecture, later ones
    /// are faster.
    #[doc(hidden)]
    pub const ALL: &[Self] = &[
        Self::Portable,
        Self::Avx2,
        Self::Avx512Bw,
        Self::AvxVnni,
        Self::Avx512Vnni,
        Self::Amx,
        Self::Neon,
        Self::NeonDotprod,
        Self::NeonI8mm,
    ];

    /// The instruction sets that this CPU runs, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|isa| isa.is_available())
    }

    /// Whether this CPU runs the instruction set.
    pub fn is_available(self) -> bool {
        self.target().is_some()
    }

    /// The instruction set that `QUANTLANE_ISA` names, or else the fastest available.
    ///
    /// The variable is read once in a process.
    ///
    /// # Errors
    /// [`Isa`](crate::ErrorKind::Isa) if the variable names a set that is unknown or unavailable.
    pub fn selected() -> Result<Self> {
        Cpu::selected().map(|cpu| cpu.isa)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "AVX2",
            Self::Avx512Bw => "AVX512-BW",
            Self::Avx512Vnni => "AVX512-VNNI",
            Self::Amx => "AMX",
            Self::AvxVnni => "AVX-VNNI",
            Self::Neon => "NEON",
            Self::NeonDotprod => "NEON-dotprod",
            Self::NeonI8mm => "NEON-i8mm",
        }
    }

    /// The fastest form of this set that the CPU has, if it has any.
    fn target(self) -> Option<AnyTarget> {
        match self {
            Self::Portable => Some(AnyTarget::Portable(Portable)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => x86::Haswell::detect().map(AnyTarget::Haswell),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bw => x86::Skylake::detect().map(AnyTarget::Skylake),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => x86::AlderLake::detect().map(AnyTarget::AlderLake),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => (x86::IceLake::detect().map(AnyTarget::IceLake))
                .or_else(|| x86::CascadeLake::detect().map(AnyTarget::CascadeLake)),
            #[cfg(target_arch = "x86_64")]
            Self::Amx => amx::Amx::detect().map(AnyTarget::SapphireRapids),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => cfg!(target_feature = "neon").then_some(AnyTarget::Neon(Portable)),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDotprod => arm::Dotprod::detect().map(AnyTarget::Dotprod),
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm => arm::I8mm::detect().map(AnyTarget::I8mm),
            _ => None,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = Self::ALL.iter().copied();
        match all.find(|isa| isa.name().eq_ignore_ascii_case(name.trim())) {
            Some(isa) => Ok(isa),
            None => bail!(Isa, "instruction set", "{name:?} is unknown; {}", choices()),
        }
    }
}

fn choices() -> String {
    let names: Vec<_> = Isa::available().map(Isa::name).collect();
    format!("this CPU runs {}", names.join(", "))
}

/// An instruction set that this CPU is known to run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpu {
    isa: Isa,
    target: AnyTarget,
    level: Level,
}

impl Cpu {
    pub(crate) const PORTABLE: Self = Self {
        isa: Isa::Portable,
        target: AnyTarget::Portable(Portable),
        level: Level::Baseline,
    };

    pub(crate) fn new(isa: Isa) -> Result<Self> {
        match isa.target() {
            Some(target) => Ok(Self::on(isa, target)),
            None => bail!(
                Isa,
                "instruction set",
                "{isa} is unavailable; {}",
                choices()
            ),
        }
    }

    fn on(isa: Isa, target: AnyTarget) -> Self {
        let level = target.level();
        Self { isa, target, level }
    }

    /// The same instruction set as an older CPU runs it, if that takes other code.
    pub(crate) fn older(self) -> Option<Self> {
        match self.target {
            #[cfg(target_arch = "x86_64")]
            AnyTarget::IceLake(_) => x86::CascadeLake::detect()
                .map(|target| Self::on(self.isa, AnyTarget::CascadeLake(target))),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn selected() -> Result<Self> {
        static SELECTED: LazyLock<Result<Cpu>> = LazyLock::new(|| {
            let Some(name) = std::env::var_os("QUANTLANE_ISA").filter(|name| !name.is_empty())
            else {
                return Cpu::new(Isa::available().last().unwrap_or(Isa::Portable));
            };
            match name.to_string_lossy().parse().and_then(Cpu::new) {
                Ok(cpu) => Ok(cpu),
                Err(cause) => bail!(Isa, "QUANTLANE_ISA", "{cause}"),
            }
        });
        SELECTED.clone()
    }

    pub(crate) fn isa(self) -> Isa {
        self.isa
    }

    pub(crate) fn target(self) -> AnyTarget {
        self.target
    }

    pub(crate) fn level(self) -> Level {
        self.level
    }
}
