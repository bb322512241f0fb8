//! `AMX`. Its tile reads the VNNI tile's panels, and leaves to that one the products that are too
//! small to repay moving the rows into its registers and the sums out.

mod macrokernel;
#[cfg_attr(quantlane_soft_amx, path = "soft_registers.rs")]
mod registers;
mod rows;

use std::ops::Range;

use super::avx512_vnni::IceLake;
use super::vnni::Vnni;
use crate::arch::Kernels;
use crate::error::Result;
use crate::gemm::epilogue::OutputBlock;
use crate::gemm::tile::{Packed, Packing, Panels};
use crate::simd::LANES;
use crate::simd::target::Target;
use macrokernel::{MR, Macrokernel};
use registers::Permit;

pub(super) use rows::PackedRows;

/// The rows of a register.
const TMM_ROWS: usize = 16;
/// The bytes of one of them.
const TMM_BYTES: usize = 64;

/// With fewer rows, VNNI keeps up with the weights.
const FEWEST_ROWS: usize = 5;

/// A block's rows, and any copy of them, each take up to this much of the 2 MiB L2 cache.
const BLOCK_BYTES: usize = 768 << 10;

/// Past this, a larger block gains nothing.
const MOST_ROWS: usize = 512;

/// Which quarters of a square of sums are in use, beside the upper left one.
#[derive(Clone, Copy)]
struct Extent {
    tall: bool,
    wide: bool,
}

/// Ice Lake's vectors, and the matrix registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Amx(IceLake, Permit);

impl Kernels<4> for Amx {
    type Target = IceLake;
    /// AMX has no product of i16, and is faster without the transforms.
    const WINOGRAD: bool = false;

    fn detect() -> Option<Self> {
        let target = IceLake::detect()?;
        Some(Self(target, Permit::ask(target)?))
    }

    fn target(self) -> IceLake {
        self.0
    }

    fn pack(self, packing: &mut Packing) -> Result<Box<dyn Packed>> {
        let (Self(target, permit), shape) = (self, packing.b.shape());
        let (depth, narrow) = (shape[0], shape[1] <= 2 * LANES);
        if depth <= if narrow { 4 * TMM_BYTES } else { TMM_BYTES / 2 } {
            return target.pack(packing);
        }
        let panels = Panels::new(packing, Vnni(target), TMM_BYTES)?;
        Ok(Box::new(AmxPanels {
            target,
            permit,
            panels,
        }))
    }
}

struct AmxPanels {
    target: IceLake,
    permit: Permit,
    panels: Panels<Vnni<IceLake>>,
}

impl Packed for AmxPanels {
    fn mr(&self) -> usize {
        MR
    }

    fn mc(&self, _row_bytes: usize) -> usize {
        (BLOCK_BYTES / self.pitch()).clamp(MR, MOST_ROWS)
    }

    fn pitch(&self) -> usize {
        self.panels.pitch()
    }

    fn panels(&self) -> &[Range<usize>] {
        self.panels.panels()
    }

    unsafe fn arrange(
        &self,
        op: &'static str,
        rows: &[*const u8],
        packed: &mut PackedRows,
    ) -> Result<()> {
        if rows.len() < FEWEST_ROWS {
            return Ok(());
        }
        self.target.vectorize(
            #[inline(always)]
            // SAFETY: the caller's contract.
            || unsafe { packed.arrange(op, rows, self.pitch(), self.panels().len()) },
        )
    }

    unsafe fn run(
        &self,
        rows: &[*const u8],
        packed: &PackedRows,
        panels: &mut dyn Iterator<Item = (usize, OutputBlock)>,
    ) {
        if rows.len() < FEWEST_ROWS {
            // SAFETY: the caller's contract.
            return unsafe { self.panels.run(rows, packed, panels) };
        }
        // SAFETY: nothing below starts another product, or calls code from outside the crate.
        let registers = unsafe { self.permit.registers() };
        for (panel, output) in panels {
            let macrokernel = Macrokernel {
                target: self.target,
                registers: &registers,
                codes: packed.groups(),
                rows: rows.len(),
                panel: self.panels.panel(panel),
                last: panel + 1 == self.panels().len(),
                output: &output,
            };
            // SAFETY: the caller's contract, by which `packed` holds the rows.
            unsafe { macrokernel.run() };
        }
    }

    fn unpack(&self, op: &'static str, depth: usize, weights: &mut [i8]) -> Result<()> {
        self.panels.unpack(op, depth, weights)
    }

    fn column(&self, column: usize, weights: &mut [i8]) {
        self.panels.column(column, weights);
    }

    fn bytes(&self) -> usize {
        self.panels.bytes()
    }

    fn describe(&self, names: &mut Vec<&'static str>) {
        names.push("amx 32x32");
    }
}
