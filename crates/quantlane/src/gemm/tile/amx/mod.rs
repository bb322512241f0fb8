//! The AMX tile. It reads the VNNI tile's panels, and leaves to that tile the products that are too
//! small to repay moving the rows into its registers and the sums out.

mod sweep;

use std::ops::Range;

use super::panels::{Packed, Panels};
use super::vnni::Vnni;
use crate::context::Context;
use crate::error::Result;
use crate::gemm::epilogue::Outlet;
use crate::gemm::rows::Staged;
use crate::simd::LANES;
use crate::simd::target::Target;
use crate::simd::target::amx::{Amx, WIDTH};
use crate::simd::target::x86::IceLake;
use crate::view::View;
use sweep::{BAND, Sweep};

/// With fewer rows, VNNI keeps up with the weights.
const FEWEST_ROWS: usize = 5;

/// A block's rows, and any copy of them, each take up to this much of the 2 MiB L2 cache.
const BLOCK_BYTES: usize = 768 << 10;

/// Past this, a larger block gains nothing.
const MOST_ROWS: usize = 512;

/// Packs `b` as [`Panels::new`] does.
pub(super) fn pack(
    cx: &Context,
    op: &'static str,
    (target, amx): (IceLake, Amx),
    b: &View<i8>,
    sums: &mut [i32],
) -> Result<Box<dyn Packed>> {
    let (depth, narrow) = (b.shape()[0], b.shape()[1] <= 2 * LANES);
    if depth <= if narrow { 4 * WIDTH } else { WIDTH / 2 } {
        return Ok(Box::new(Panels::new(cx, op, Vnni(target), b, sums)?));
    }
    let panels = Panels::padded(cx, op, Vnni(target), WIDTH, b, sums)?;
    Ok(Box::new(AmxPanels {
        target,
        amx,
        panels,
    }))
}

struct AmxPanels {
    target: IceLake,
    amx: Amx,
    panels: Panels<Vnni<IceLake>>,
}

impl Packed for AmxPanels {
    fn tile_rows(&self) -> usize {
        BAND
    }

    fn block_rows(&self, _row_bytes: usize) -> usize {
        (BLOCK_BYTES / self.pitch()).clamp(BAND, MOST_ROWS)
    }

    fn pitch(&self) -> usize {
        self.panels.pitch()
    }

    fn panels(&self) -> &[Range<usize>] {
        self.panels.panels()
    }

    unsafe fn arrange(&self, op: &'static str, staged: &mut Staged) -> Result<()> {
        if staged.rows().len() < FEWEST_ROWS {
            return Ok(());
        }
        let (rows, lines) = staged.rows_and_lines();
        self.target.vectorize(
            #[inline(always)]
            // SAFETY: the caller's contract.
            || unsafe { lines.arrange(op, rows, self.pitch(), self.panels().len()) },
        )
    }

    unsafe fn run(&self, staged: &Staged, panels: &mut dyn Iterator<Item = (usize, Outlet)>) {
        if staged.rows().len() < FEWEST_ROWS {
            // SAFETY: the caller's contract.
            return unsafe { self.panels.run(staged, panels) };
        }
        // SAFETY: nothing below starts another product, or calls code from outside the crate.
        let registers = unsafe { self.amx.registers() };
        for (panel, outlet) in panels {
            let sweep = Sweep {
                target: self.target,
                registers: &registers,
                codes: staged.lines().groups(),
                rows: staged.rows().len(),
                panel: self.panels.panel(panel),
                last: panel + 1 == self.panels().len(),
                outlet: &outlet,
            };
            // SAFETY: the caller's contract, by which the lines hold the rows.
            unsafe { sweep.run() };
        }
    }

    fn unpack(&self, op: &'static str, depth: usize, weights: &mut [i8]) -> Result<()> {
        self.panels.unpack(op, depth, weights)
    }

    fn bytes(&self) -> usize {
        self.panels.bytes()
    }

    fn describe(&self, names: &mut Vec<&'static str>) {
        names.push("amx 32x32");
    }
}
