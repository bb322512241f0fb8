//! Depthwise convolution: each filter reads one channel, and the filters lie across the lanes.
//!
//! The [band](super::band) interleaves four input lines, or two as i16, so that a lane holds a
//! column of its channel's window and one dot product takes all of it.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u16x32;

use super::band::{Band, Strip};
use super::job::Job;
use crate::buffer::{Buffer, reserved, zeroed};
use crate::context::Context;
use crate::error::Result;
use crate::gemm::sweep::{self, Ahead, Microkernel, Panel, Sums, from_units, to_units};
use crate::gemm::{self, Codings, Columns, Outlet, Split};
use crate::simd::target::{AnyTarget, Dot, by_depth};
use crate::simd::{BLOCK, Codes, LANES, four, partial, unroll, widen_codes};

/// A block's band takes about this much of the L1 cache.
const BAND_BYTES: usize = 16 << 10;

pub(super) struct Depthwise {
    /// `[panel][kernel column][stack of lines][lane][line]`, less their zero points. The lines of a
    /// lane fill four bytes.
    weights: Buffer<u8>,
    sums: Vec<i32>,
    panels: Vec<Range<usize>>,
    target: AnyTarget,
    /// The lines in a stack: 4 or 2.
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
        let target = match zero_points {
            Some(_) => cx.target().without_quads(),
            None => cx.target(),
        };
        let (lines, units) =
            by_depth!(target, target => shape::<_, 4>(target), shape::<_, 2>(target));
        let (taps, outputs) = (
            kernel[0] * kernel[1],
            weights.len() / (kernel[0] * kernel[1]),
        );
        let padded = outputs.next_multiple_of(LANES);
        let mut packed = Self {
            weights: Buffer::try_new(op, &[padded, kernel[1], kernel[0].div_ceil(lines), 4])?,
            sums: zeroed(op, padded)?,
            panels: reserved(op, padded / LANES)?,
            target,
            lines,
            kernel,
            multiplier,
        };
        packed.panels.extend(sweep::panels(outputs, units));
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

    /// The stacks of lines in a column of a window.
    fn stacks(&self) -> usize {
        self.kernel[0].div_ceil(self.lines)
    }

    /// The bytes of one filter.
    fn depth(&self) -> usize {
        4 * self.kernel[1] * self.stacks()
    }

    /// Where a weight starts.
    fn place(&self, panel: &Range<usize>, output: usize, tap: usize) -> usize {
        let (column, line) = (tap / self.kernel[0], tap % self.kernel[0]);
        let step = column * self.stacks() + line / self.lines;
        let lane = step * panel.len().next_multiple_of(LANES) + output - panel.start;
        panel.start * self.depth() + 4 * lane + line % self.lines * (4 / self.lines)
    }

    /// The weights again, if they had no zero points.
    pub(super) fn unpack(&self) -> Vec<i8> {
        let mut weights = Vec::new();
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
        weights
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
            by_depth!(self.target, target =>
                self.run_with(Lanewise::<_, 4>(target), cx, op, job),
                self.run_with(Lanewise::<_, 2>(target), cx, op, job))
        }
    }

    /// # Safety
    /// As [`Job`] says, and the weights must be packed for `kernel`.
    unsafe fn run_with<T: Dot<LINES>, const LINES: usize>(
        &self,
        kernel: Lanewise<T, LINES>,
        cx: &Context,
        op: &'static str,
        job: &Job,
    ) -> Result<()> {
        let (band, pixels) = (Band::new(job.slides), job.rows.len());
        let column_bytes =
            |panel: &Range<usize>| 4 * self.stacks() * panel.len().next_multiple_of(LANES);
        let widest = column_bytes(&self.panels[0]);
        // A product here costs about eight of a matrix's.
        let workers = gemm::workers_for(cx, &[pixels, self.sums.len(), self.depth(), 8]);
        let most = (BAND_BYTES / (widest * band.advance())).clamp(8, 256);
        let split = Split::new(
            workers,
            pixels,
            self.panels.len(),
            most,
            Lanewise::<T, LINES>::ROWS,
        );

        cx.try_share(workers, split.tasks(), &|tasks| {
            let (mut room, mut strips, mut rows) =
                (Buffer::<u8>::default(), Vec::new(), Vec::new());
            for (block, panels) in tasks.map(|task| split.task(task)) {
                let columns = band.plan(block.clone(), &mut strips);
                room.grow(op, columns.saturating_mul(widest))?;
                rows.resize(block.len(), std::ptr::null());
                let codings = Codings::Same(job.stack.coding);
                let mut outlet = Outlet::new(job.epilogue, job.rows.start + block.start, codings);
                for panel in &self.panels[panels] {
                    self.interleave(kernel, job, panel, &strips, &mut room);
                    band.point(&strips, room.as_ptr(), column_bytes(panel), &mut rows);
                    outlet.aim(Columns {
                        range: panel.clone(),
                        sums: &self.sums[panel.start..],
                        zeros: None,
                    });
                    let weights = Panel {
                        bytes: &self.weights[panel.start * self.depth()..],
                        depth: self.depth(),
                        notes: &(),
                    };
                    // SAFETY: each row starts a window of the band, which is as wide as the panel.
                    // The tasks partition the job's rows and columns.
                    unsafe { sweep::sweep(kernel, &rows, weights, &outlet) };
                }
            }
            Ok(())
        })
    }

    /// Fills the band for a panel's filters.
    fn interleave<T: Dot<LINES>, const LINES: usize>(
        &self,
        Lanewise(target): Lanewise<T, LINES>,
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
                            Lines::<T, LINES, $units>::new(target, job, panel, self.multiplier);
                        let band = band.as_chunks_mut().0.as_chunks_mut().0;
                        for strip in strips {
                            lines.fill(strip, self.stacks(), band);
                        }
                    },
                )
            };
        }
        match panel.len().div_ceil(LANES) {
            4 if const { Lanewise::<T, LINES>::UNITS >= 4 } => with_units!(4),
            2 if const { Lanewise::<T, LINES>::UNITS >= 2 } => with_units!(2),
            _ => with_units!(1),
        }
    }
}

/// The lines of a stack, and the units of a panel.
fn shape<T: Dot<LINES>, const LINES: usize>(_: T) -> (usize, usize) {
    (LINES, Lanewise::<T, LINES>::UNITS)
}

/// The input lines of `V` units of filters.
struct Lines<'a, T: Dot<LINES>, const LINES: usize, const V: usize> {
    simd: T::S,
    job: &'a Job<'a>,
    /// The first filter's.
    channel: usize,
    /// Each filter's, counted from that, if filters share channels.
    picks: Option<Codes<T::S>>,
    padding: [u8; BLOCK],
}

impl<'a, T: Dot<LINES>, const LINES: usize, const V: usize> Lines<'a, T, LINES, V> {
    #[inline(always)]
    fn new(target: T, job: &'a Job<'a>, panel: &Range<usize>, multiplier: usize) -> Self {
        let (simd, mut picks) = (target.simd(), None);
        if multiplier > 1 {
            // `n * inverse >> 16` is `n / multiplier` for numbers this small.
            let (inverse, skipped) = (65_536usize.div_ceil(multiplier), panel.start % multiplier);
            picks = Some(Codes::load_array(
                simd,
                std::array::from_fn(|lane| (((skipped + lane) * inverse) >> 16) as u8),
            ));
        }
        Self {
            simd,
            job,
            channel: panel.start / multiplier,
            picks,
            padding: [job.stack.coding.zero as u8; BLOCK],
        }
    }

    /// Writes a strip's columns, each of `stacks` entries, to the band.
    #[inline(always)]
    fn fill(&self, strip: &Strip, stacks: usize, band: &mut [[[u8; BLOCK]; V]]) {
        let (simd, stack, [vertical, horizontal]) = (self.simd, self.job.stack, self.job.slides);
        let Strip {
            columns, inside, ..
        } = strip;
        let padding = self.stack([Codes::load_array(simd, self.padding); LINES]);
        band[columns.start * stacks..inside.start * stacks].fill(padding);
        band[inside.end * stacks..columns.end * stacks].fill(padding);
        for first in (0..stacks).filter(|_| !inside.is_empty()) {
            // A line past the kernel's last meets zero weights.
            let mut lines = [(&self.padding[..], 0); LINES];
            for (tap, line) in (first * LINES..vertical.kernel).zip(&mut lines) {
                if let Some(y) = vertical.pixel(strip.y, tap) {
                    let start = stack.offset(strip.image, y, strip.x) + self.channel;
                    *line = (
                        &stack.codes[start..],
                        horizontal.dilation.saturating_mul(stack.channels),
                    );
                }
            }
            let to = &mut band[inside.start * stacks..inside.end * stacks];
            macro_rules! each_column {
                (|$codes:ident, $at:ident| $read:expr) => {
                    for column in 0..inside.len() {
                        let mut all = [Codes::splat(simd, 0); LINES];
                        unroll!(i < LINES => {
                            let ($codes, $at) = (lines[i].0, column * lines[i].1);
                            all[i] = $read;
                        });
                        if let Some(picks) = self.picks {
                            unroll!(i < LINES => all[i] = all[i].swizzle_dyn(picks));
                        }
                        to[column * stacks + first] = self.stack(all);
                    }
                };
            }
            // Lanes past the channels hold the next pixel's, and reach no output.
            let fits = |&(codes, step): &(&[u8], usize)| {
                (inside.len() - 1) * step + V * LANES <= codes.len()
            };
            if lines.iter().all(fits) {
                // SAFETY: each line has that many bytes from its last column on.
                each_column!(|codes, at| unsafe {
                    partial::read::<_, V>(simd, codes.as_ptr().add(at), V * LANES)
                });
            } else {
                each_column!(|codes, at| partial::codes(simd, &codes[at..]));
            }
        }
    }

    /// Puts each filter's codes of all the lines into its lane.
    #[inline(always)]
    fn stack(&self, mut lines: [Codes<T::S>; LINES]) -> [[u8; BLOCK]; V] {
        unroll!(i < LINES => lines[i] ^= T::OFFSET);
        let pairs: [Codes<T::S>; 2] = lines[0].interleave(lines[1]).into();
        let units: [Codes<T::S>; 4] = if LINES == 2 {
            four!(|v| {
                let halves: [[u8; BLOCK / 2]; 2] = bytemuck::cast(pairs[v / 2].to_array());
                widen_codes(self.simd, halves[v % 2]).bitcast()
            })
        } else {
            let next: [Codes<T::S>; 2] = lines[LINES - 2].interleave(lines[LINES - 1]).into();
            four!(|v| {
                let [a, b]: [u16x32<T::S>; 2] = [pairs[v / 2].bitcast(), next[v / 2].bitcast()];
                if v % 2 == 0 {
                    a.zip_low(b)
                } else {
                    a.zip_high(b)
                }
                .bitcast()
            })
        };
        let mut entry = [[0; BLOCK]; V];
        unroll!(v < V => entry[v] = units[v].to_array());
        entry
    }
}

/// Multiplies lane by lane, where a matrix product broadcasts. A row has a unit for each of the
/// panel's.
#[derive(Clone, Copy)]
struct Lanewise<T, const LINES: usize>(T);

impl<T: Dot<LINES>, const LINES: usize> Microkernel for Lanewise<T, LINES> {
    type Target = T;
    type Notes = ();
    const ROWS: usize = if T::UNITS >= 32 { 4 } else { 2 };
    const UNITS: usize = T::UNITS / 2 / Self::ROWS;
    const OFFSET: u8 = T::OFFSET;

    #[inline(always)]
    fn target(self) -> T {
        self.0
    }

    #[inline(always)]
    unsafe fn multiply<const R: usize, const V: usize>(
        self,
        rows: [*const u8; R],
        panel: Panel<()>,
        _: Ahead,
        sums: Sums<Self, R, V>,
    ) -> Sums<Self, R, V> {
        let (target, weights) = (self.0, panel.bytes.as_ptr().cast::<[T::Unit; V]>());
        let mut sums = to_units(target, sums);
        for step in 0..panel.depth / 4 {
            // SAFETY: the panel and every row have this step.
            unsafe {
                let weights = weights.add(step).read_unaligned();
                unroll!(r < R => {
                    let codes = rows[r].cast::<[T::Unit; V]>().add(step).read_unaligned();
                    unroll!(v < V => sums[r][v] = target.add(sums[r][v], codes[v], weights[v]));
                });
            }
        }
        from_units(target, sums)
    }
}
