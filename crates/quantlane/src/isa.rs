//! Choosing an instruction set, and the proof that the CPU has it.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::arch::{AnyKernels, Level};
use crate::error::{Error, Result, bail};

pub use crate::arch::Isa;

impl Isa {
    /// The instruction sets that this CPU runs, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|isa| isa.is_available())
    }

    /// Whether this CPU runs the instruction set.
    pub fn is_available(self) -> bool {
        self.detect(0).is_some()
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
    kernels: AnyKernels,
    level: Level,
}

impl Cpu {
    pub(crate) const PORTABLE: Self = Self {
        isa: Isa::Portable,
        kernels: AnyKernels::PORTABLE,
        level: Level::Baseline,
    };

    pub(crate) fn new(isa: Isa) -> Result<Self> {
        match isa.detect(0) {
            Some(kernels) => Ok(Self::on(isa, kernels)),
            None => bail!(
                Isa,
                "instruction set",
                "{isa} is unavailable; {}",
                choices()
            ),
        }
    }

    fn on(isa: Isa, kernels: AnyKernels) -> Self {
        let level = kernels.level();
        Self {
            isa,
            kernels,
            level,
        }
    }

    /// The same instruction set as an older CPU runs it, if that takes other code.
    pub(crate) fn older(self) -> Option<Self> {
        (self.isa.detect(1)).map(|kernels| Self::on(self.isa, kernels))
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

    pub(crate) fn kernels(self) -> AnyKernels {
        self.kernels
    }

    pub(crate) fn level(self) -> Level {
        self.level
    }
}
