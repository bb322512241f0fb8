//! Instruction sets: their names, their detection, and the proof that the CPU has one.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::error::{Error, Result, bail};
use crate::simd::Level;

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
    /// `AVX512-VNNI`: AVX2, with 8-bit dot products in their AVX-512 encoding.
    Avx512Vnni,
    /// `AVX-VNNI`: AVX2, with 8-bit dot products in their AVX encoding.
    AvxVnni,
    /// `NEON`: any 64-bit Arm CPU.
    Neon,
    /// `NEON-dotprod`: NEON, with 8-bit dot products.
    NeonDotprod,
    /// `NEON-i8mm`: NEON, with 8-bit matrix products.
    NeonI8mm,
}

impl Isa {
    /// Every instruction set, whether this CPU has it or not. Within an architecture, later ones
    /// are faster.
    #[doc(hidden)]
    pub const ALL: &[Self] = &[
        Self::Portable,
        Self::Avx2,
        Self::Avx512Vnni,
        Self::AvxVnni,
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
        self.level().is_some()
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
            Self::Avx512Vnni => "AVX512-VNNI",
            Self::AvxVnni => "AVX-VNNI",
            Self::Neon => "NEON",
            Self::NeonDotprod => "NEON-dotprod",
            Self::NeonI8mm => "NEON-i8mm",
        }
    }

    /// The vector level of this set's elementwise kernels, if the CPU has all of the set.
    fn level(self) -> Option<Level> {
        match self {
            Self::Portable => Some(Level::Baseline),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => fearless_simd::Level::new().as_avx2().map(Level::Avx2),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => cfg!(target_feature = "neon").then_some(Level::Baseline),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni
                if is_x86_feature_detected!("avx512vnni")
                    && is_x86_feature_detected!("avx512vl") =>
            {
                Self::Avx2.level()
            }
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni if is_x86_feature_detected!("avxvnni") => Self::Avx2.level(),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDotprod if std::arch::is_aarch64_feature_detected!("dotprod") => {
                Self::Neon.level()
            }
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm if std::arch::is_aarch64_feature_detected!("i8mm") => Self::Neon.level(),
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
    level: Level,
}

impl Cpu {
    pub(crate) const PORTABLE: Self = Self {
        isa: Isa::Portable,
        level: Level::Baseline,
    };

    pub(crate) fn new(isa: Isa) -> Result<Self> {
        match isa.level() {
            Some(level) => Ok(Self { isa, level }),
            None => bail!(
                Isa,
                "instruction set",
                "{isa} is unavailable; {}",
                choices()
            ),
        }
    }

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

    pub(crate) fn level(self) -> Level {
        self.level
    }
}
