//! Depthwise convolution: each filter reads one channel, and the filters lie across the lanes.
//!
//! The [band](super::band) interleaves four input lines, or two as i16, so that a lane holds a
//! column of its channel's window and one dot product takes all of it.

mod lanewise;
mod lines;

use std::ops::Range;

use super::band::{Band, Strip};
use super::job::Job;
use crate::arch::{AnyKernels, with_kernels};
use crate::buffer::{Buffer, reserved, zeroed};
use crate::context::Context;
use crate::error::Result;
use crate::gemm::macrokernel;
use crate::gemm::microkernel::{self, Microkernel, Panel};
use crate::gemm::{self, Columns, OutputBlock, RowQParams, Split};
use crate::simd::LANES;
use crate::simd::target::Dot;
use lanewise::Lanewise;
use lines::Lines;

/// A block's band takes about this much of the L1 cache.
const BAND_BYTES: usize = 24 << 10;

pub(super) struct Depthwise {
    /// `[panel][kernel column][bunch of lines][lane][line]`, less their zero points. The lines of a
    /// lane fill four bytes.
    weights: Buffer<u8>,
    sums: Vec<i32>,
    panels: Vec<Range<usize>>,
    kernels: AnyKernels,
    /// The lines in a bunch: 4 or 2.
    lines: usize,
    kernel: [usize; 2],
    /// The filters that read each channel.
    multiplier: usize,
}

impl Depthwise {
    /// `weights` is `[outputs][kernel column][kernel line]`.
    pub(super) fn new(
        cx: &Context,
        op: &'static str,
        weights: &[i8],
        (kernel, multiplier): ([usize; 2], usize),
        zero_points: Option<&[i8]>,
    ) -> Result<Self> {
        // A weight less its zero point needs nine bits.
        let kernels = match zero_points {
            Some(_) => cx.kernels().without_quads(),
            None => cx.kernels(),
        };
        let (lines, nr) = with_kernels!(kernels, kernels => shape(Lanewise::of(kernels)));
        let (taps, outputs) = (
            kernel[0] * kernel[1],
            weights.len() / (kernel[0] * kernel[1]),
        );
        let padded = outputs.next_multiple_of(LANES);
        let mut packed = Self {
            weights: Buffer::try_new(op, &[padded, kernel[1], kernel[0].div_ceil(lines), 4])?,
            sums: zeroed(op, padded)?,
            panels: reserved(op, padded / LANES)?,
            kernels,
            lines,
            kernel,
            multiplier,
        };
        packed.panels.extend(microkernel::panels(outputs, nr));
        for panel in &packed.panels {
            for (output, tap) in panel
                .clone()
                .flat_map(|output| (0..taps).map(move |tap| (output, tap)))
            {
                let zero = zero_points.map_or(0, |zeros| zeros[output]);
                let weight = i16::from(weights[output * taps + tap]) - i16::from(zero);
                let place = packed.place(panel, output, tap);
                match lines {
                    4 => packed.weights[place] = weight as u8,
                    _ => packed.weights[place..][..2].copy_from_slice(&weight.to_ne_bytes()),
                }
                packed.sums[output] += i32::from(weight);
            }
        }
        Ok(packed)
    }

    /// The bunches of lines in a column of a window.
    fn bunches(&self) -> usize {
        self.kernel[0].div_ceil(self.lines)
    }

    /// The bytes of one filter.
    fn depth(&self) -> usize {
        4 * self.kernel[1] * self.bunches()
    }

    /// Where a weight starts.
    fn place(&self, panel: &Range<usize>, output: usize, tap: usize) -> usize {
        let (column, line) = (tap / self.kernel[0], tap % self.kernel[0]);
        let step = column * self.bunches() + line / self.lines;
        let lane = step * panel.len().next_multiple_of(LANES) + output - panel.start;
        panel.start * self.depth() + 4 * lane + line % self.lines * (4 / self.lines)
    }

    /// The weights again, if they had no zero points.
    pub(super) fn unpack(&self, op: &'static str) -> Result<Vec<i8>> {
        let outputs = self.panels.last().map_or(0, |last| last.end);
        let mut weights = reserved(op, outputs * self.kernel[0] * self.kernel[1])?;
        for panel in &self.panels {
            for output in panel.clone() {
                weights.extend((0..self.kernel[0] * self.kernel[1]).map(|tap| {
                    match (self.lines, &self.weights[self.place(panel, output, tap)..]) {
                        (2, &[a, b, ..]) => i16::from_ne_bytes([a, b]) as i8,
                        (_, bytes) => bytes[0] as i8,
                    }
                }));
            }
        }
        Ok(weights)
    }

    pub(super) fn bytes(&self) -> usize {
        self.weights.len() + size_of_val(&self.sums[..]) + size_of_val(&self.panels[..])
    }

    pub(super) fn describe(&self, names: &mut Vec<&'static str>) {
        names.push(if self.lines == 4 {
            "depthwise quads"
        } else {
            "depthwise pairs"
        });
        names.extend((self.multiplier > 1).then_some("multiplier"));
    }

    /// # Safety
    /// As [`Job`] says.
    pub(super) unsafe fn run(&self, cx: &Context, op: &'static str, job: &Job) -> Result<()> {
        // SAFETY: the caller's contract, and `new` packed for this microkernel.
        unsafe {
            with_kernels!(self.kernels, kernels => self.run_with(Lanewise::of(kernels), cx, op, job))
        }
    }

    /// # Safety
    /// As [`Job`] says, and the weights must be packed for `kernel`.
    unsafe fn run_with<T: Dot<KR>, const KR: usize>(
        &self,
        kernel: Lanewise<T, KR>,
        cx: &Context,
        op: &'static str,
        job: &Job,
    ) -> Result<()> {
        let (band, pixels) = (Band::new(job.slides), job.rows.len());
        let column_bytes =
            |panel: &Range<usize>| 4 * self.bunches() * panel.len().next_multiple_of(LANES);
        let widest = column_bytes(&self.panels[0]);
        // A product here costs about eight of a matrix's.
        let workers = gemm::workers_for(cx, &[pixels, self.sums.len(), self.depth(), 8]);
        let most = (BAND_BYTES / (widest * band.advance())).clamp(8, 256);
        let split = Split::new(
            workers,
            pixels,
            self.panels.len(),
            most,
            Lanewise::<T, KR>::MR,
        );

        cx.try_share(workers, split.tasks(), &|tasks| {
            let (mut room, mut strips, mut rows) =
                (Buffer::<u8>::default(), Vec::new(), Vec::new());
            for (block, panels) in tasks.map(|task| split.task(task)) {
                let columns = band.plan(block.clone(), &mut strips);
                room.grow(op, columns.saturating_mul(widest))?;
                rows.resize(block.len(), std::ptr::null());
                let row_qparams = RowQParams::Same(job.nhwc.qparams);
                let mut output =
                    OutputBlock::new(job.epilogue, job.rows.start + block.start, row_qparams);
                for panel in &self.panels[panels] {
                    self.fill_band(kernel, job, panel, &strips, &mut room);
                    band.point(&strips, room.as_ptr(), column_bytes(panel), &mut rows);
                    output.set_columns(Columns {
                        range: panel.clone(),
                        sums: &self.sums[panel.start..],
                        zeros: None,
                    });
                    let weights = Panel {
                        bytes: &self.weights[panel.start * self.depth()..],
                        depth: self.depth(),
                        metadata: &(),
                    };
                    // SAFETY: each row starts a window of the band, which is as wide as the panel.
                    // The tasks partition the job's rows and columns.
                    unsafe { macrokernel::run(kernel, &rows, weights, &output) };
                }
            }
            Ok(())
        })
    }

    /// Fills the band for a panel's filters.
    fn fill_band<T: Dot<KR>, const KR: usize>(
        &self,
        Lanewise(target): Lanewise<T, KR>,
        job: &Job,
        panel: &Range<usize>,
        strips: &[Strip],
        band: &mut [u8],
    ) {
        macro_rules! with_units {
            ($units:literal) => {
                target.vectorize(
                    #[inline(always)]
                    || {
                        let lines =
                            Lines::<T, KR, $units>::new(target, job, panel, self.multiplier);
                        let band = band.as_chunks_mut().0.as_chunks_mut().0;
                        for strip in strips {
                            lines.fill(strip, self.bunches(), band);
                        }
                    },
                )
            };
        }
        match panel.len().div_ceil(LANES) {
            4 if const { Lanewise::<T, KR>::NR >= 4 * LANES } => with_units!(4),
            2 if const { Lanewise::<T, KR>::NR >= 2 * LANES } => with_units!(2),
            _ => with_units!(1),
        }
    }
}

/// The lines of a bunch, and the columns of a panel.
fn shape<T: Dot<KR>, const KR: usize>(_: Lanewise<T, KR>) -> (usize, usize) {
    (KR, Lanewise::<T, KR>::NR)
}
