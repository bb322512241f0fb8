//! Convolution as a matrix product, with a row for each window.

use std::ops::Range;

use super::band::{Band, Strip};
use super::job::{Job, segments};
use super::window::Slide;
use crate::buffer::{reserved, zeroed};
use crate::context::Context;
use crate::error::Result;
use crate::gemm::{self, Matrix, RowSource, Staged};
use crate::input::NhwcImages;
use crate::simd::{BLOCK, LANES, dispatch};
use crate::view::View;

/// A matrix for each bundle of groups.
///
/// Groups with few outputs would leave most of a tile's lanes idle, so neighbours are bundled into
/// one block-diagonal matrix that fills a unit. That takes no more multiplications or memory than
/// padding each group would, and a fraction of the staging and the epilogues.
pub(super) struct Product {
    bundles: Vec<Matrix>,
    /// The groups in each bundle but the last.
    bundled: usize,
    /// Those of one group.
    inputs: usize,
    outputs: usize,
}

impl Product {
    /// `weights` is `[outputs][taps][inputs]`, with the taps column by column.
    pub(super) fn new(
        cx: &Context,
        op: &'static str,
        weights: &[i8],
        [groups, outputs, taps, inputs]: [usize; 4],
        zero_points: Option<&[i8]>,
    ) -> Result<Self> {
        let bundled = (LANES / outputs)
            .min(gemm::MAX_DEPTH / (taps * inputs))
            .clamp(1, groups);
        let mut bundles = reserved(op, groups.div_ceil(bundled))?;
        for (bundle, weights) in weights
            .chunks(bundled * outputs * taps * inputs)
            .enumerate()
        {
            let columns = weights.len() / (taps * inputs);
            let (count, first) = (columns / outputs, bundle * bundled * outputs);
            let zeros = zero_points.map(|all| &all[first..][..columns]);
            let (depth, mut spread) = (taps * count * inputs, Vec::new());
            if count > 1 {
                spread = zeroed(op, columns * depth)?;
                for (column, filter) in spread.chunks_mut(depth).enumerate() {
                    // Another group's inputs meet the weight that means zero.
                    filter.fill(zeros.map_or(0, |zeros| zeros[column]));
                    let own = weights[column * taps * inputs..].chunks(inputs);
                    for (tap, own) in filter.chunks_mut(count * inputs).zip(own) {
                        tap[column / outputs * inputs..][..inputs].copy_from_slice(own);
                    }
                }
            }
            let weights = if count > 1 { &spread } else { weights };
            let b = View::strided(weights, 0, &[depth, columns], &[1, depth as isize])?;
            bundles.push(Matrix::new(cx, op, &b, zeros)?);
        }
        Ok(Self {
            bundles,
            bundled,
            inputs,
            outputs,
        })
    }

    /// The weights again, as [`new`](Self::new) took them.
    pub(super) fn unpack(&self, op: &'static str) -> Result<Vec<i8>> {
        let len = |bundle: &Matrix| self.outputs * bundle.depth();
        let mut weights = reserved(op, self.bundles.iter().map(len).sum())?;
        for bundle in &self.bundles {
            let count = bundle.columns() / self.outputs;
            for (column, filter) in bundle.unpack(op)?.chunks(bundle.depth()).enumerate() {
                for tap in filter.chunks(count * self.inputs) {
                    weights.extend_from_slice(
                        &tap[column / self.outputs * self.inputs..][..self.inputs],
                    );
                }
            }
        }
        Ok(weights)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bundles.iter().map(Matrix::bytes).sum()
    }

    pub(super) fn describe(&self, names: &mut Vec<&'static str>) {
        names.push(if self.bundled > 1 {
            "bundled product"
        } else {
            "product"
        });
        self.bundles
            .iter()
            .for_each(|bundle| bundle.describe(names));
    }

    /// # Safety
    /// As [`Job`] says.
    pub(super) unsafe fn run(&self, cx: &Context, op: &'static str, job: &Job) -> Result<()> {
        let windows = Windows {
            op,
            nhwc: job.nhwc,
            slides: job.slides,
            band: Band::new(job.slides),
            channels: self.bundled * self.inputs,
        };
        // SAFETY: the caller's contract.
        unsafe {
            gemm::multiply(
                cx,
                op,
                &windows,
                &self.bundles,
                job.epilogue,
                job.rows.clone(),
            )
        }
    }
}

/// One row for each output pixel, ordered `[kernel column][kernel line][channel of the bundle]`.
struct Windows<'a> {
    op: &'static str,
    nhwc: NhwcImages<'a>,
    slides: [Slide; 2],
    band: Band,
    /// The input channels of each bundle but the last.
    channels: usize,
}

// SAFETY: a pointer into the image is checked to have `pitch` bytes. One into the band lies before
// its end, after which the room has that many.
unsafe impl RowSource for Windows<'_> {
    fn row_bytes(&self) -> usize {
        self.band.advance() * self.slides[0].kernel * self.channels
    }

    fn stage(
        &self,
        cx: &Context,
        group: usize,
        pixels: Range<usize>,
        pitch: usize,
        staged: &mut Staged,
    ) -> Result<()> {
        let (nhwc, first) = (self.nhwc, group * self.channels);
        if self.lie_in_image() {
            let (rows, _) = staged.begin(self.op, nhwc.qparams, 0)?;
            if self.point_into_image(first, pixels.clone(), pitch, rows) {
                return Ok(());
            }
        }
        let (channels, mut strips) = (first..nhwc.channels.min(first + self.channels), Vec::new());
        let bytes = self.slides[0].kernel * channels.len();
        let columns = self.band.plan(pixels.clone(), &mut strips);
        let (rows, room) = staged.begin(self.op, nhwc.qparams, columns * bytes + pitch)?;
        dispatch!(cx.level(), _simd => {
            for strip in &strips {
                self.fill(strip, channels.clone(), room);
            }
        });
        rows.resize(pixels.len(), std::ptr::null());
        self.band.point(&strips, room.as_ptr(), bytes, rows);
        Ok(())
    }
}

impl Windows<'_> {
    /// Whether each window already is one run of the image, as a 1x1 convolution's is.
    fn lie_in_image(&self) -> bool {
        let [vertical, horizontal] = self.slides;
        let adjacent = horizontal.dilation == 1 && self.channels == self.nhwc.channels;
        let one_run = vertical.kernel == 1 && (horizontal.kernel == 1 || adjacent);
        one_run && !vertical.meets_padding() && !horizontal.meets_padding()
    }

    /// Fails if a tile would read past the last image.
    fn point_into_image(
        &self,
        channel: usize,
        pixels: Range<usize>,
        pitch: usize,
        rows: &mut Vec<*const u8>,
    ) -> bool {
        let ([vertical, horizontal], nhwc) = (self.slides, self.nhwc);
        rows.reserve(pixels.len());
        segments(self.slides, pixels).all(|segment| {
            let line = nhwc.offset(segment.image, segment.y * vertical.stride, 0) + channel;
            let offset = |x: usize| line + x * horizontal.stride * nhwc.channels;
            let fits = offset(segment.xs.end - 1) + pitch <= nhwc.codes.len();
            rows.extend(
                segment
                    .xs
                    .map(|x| nhwc.codes.as_ptr().wrapping_add(offset(x))),
            );
            fits
        })
    }

    /// Writes a strip's columns to the band.
    #[inline(always)]
    fn fill(&self, strip: &Strip, channels: Range<usize>, band: &mut [u8]) {
        let ([vertical, horizontal], nhwc) = (self.slides, self.nhwc);
        let (
            Strip {
                columns, inside, ..
            },
            bytes,
        ) = (strip, vertical.kernel * channels.len());
        let line = |tap| vertical.pixel(strip.y, tap);
        let mut pad = |columns: Range<usize>| {
            if !columns.is_empty() {
                band[columns.start * bytes..columns.end * bytes].fill(nhwc.qparams.zero as u8);
            }
        };
        if line(0).and(line(vertical.kernel - 1)).is_some() {
            pad(columns.start..inside.start);
            pad(inside.end..columns.end);
        } else {
            pad(columns.clone());
        }
        for tap in (0..vertical.kernel).filter(|_| !inside.is_empty()) {
            if let Some(y) = line(tap) {
                let from = &nhwc.codes[nhwc.offset(strip.image, y, strip.x) + channels.start..];
                let to = &mut band[inside.start * bytes + tap * channels.len()..];
                let step = horizontal.dilation.saturating_mul(nhwc.channels);
                let mut len = channels.len();
                // RGB moves as one piece, where the next line will overwrite the extra byte.
                if len == 3 && tap + 1 < vertical.kernel && line(tap + 1).is_some() {
                    len = 4;
                }
                copy_runs((to, bytes), (from, step), inside.len(), len);
            }
        }
    }
}

/// Copies `count` runs of `len` bytes, which are each side's step apart. Neither is 0.
#[inline(always)]
fn copy_runs(
    (to, to_step): (&mut [u8], usize),
    (from, from_step): (&[u8], usize),
    count: usize,
    len: usize,
) {
    let reach = |step: usize| (count - 1).saturating_mul(step).saturating_add(len);
    assert!(reach(to_step) <= to.len() && reach(from_step) <= from.len());
    let (to, from) = (to.as_mut_ptr(), from.as_ptr());
    /// Moves each run as pieces of `$size` bytes from `$offsets`, which may overlap.
    macro_rules! pieces {
        ($size:expr, $offsets:expr) => {
            for run in 0..count {
                for offset in $offsets {
                    // SAFETY: the piece lies within its run, and that within both slices.
                    unsafe {
                        let piece = from
                            .add(run * from_step + offset)
                            .cast::<[u8; $size]>()
                            .read();
                        to.add(run * to_step + offset)
                            .cast::<[u8; $size]>()
                            .write(piece);
                    }
                }
            }
        };
    }
    match len {
        1 => pieces!(1, [0]),
        2..4 => pieces!(2, [0, len - 2]),
        4 => pieces!(4, [0]),
        5..8 => pieces!(4, [0, len - 4]),
        8..16 => pieces!(8, [0, len - 8]),
        16 => pieces!(16, [0]),
        17..32 => pieces!(16, [0, len - 16]),
        32..BLOCK => pieces!(32, [0, len - 32]),
        BLOCK => pieces!(BLOCK, [0]),
        _ => pieces!(
            BLOCK,
            (0..len.div_ceil(BLOCK)).map(|i| (i * BLOCK).min(len - BLOCK))
        ),
    }
}
