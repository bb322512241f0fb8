//! Depthwise convolution: one filter for each channel, with the channels across the vector lanes.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i32x8, u8x32};

use super::Job;
use crate::Context;
use crate::buffer::{Buffer, zeros};
use crate::error::Result;
use crate::gemm::{self, Epilogue, Row, Sums};
use crate::simd::{BLOCK, Block, dispatch, four, load, store};

/// The pixels of one task.
const PIXELS: usize = 64;

/// Filters as `[block of channels][pair of taps][channel][2]`, less their zero points. In i16, a
/// pair's products add up exactly in one instruction.
pub(super) struct Depthwise {
    weights: Buffer<i16>,
    sums: Vec<i32>,
    channels: usize,
    taps: usize,
}

impl Depthwise {
    /// `weights` is `[channels][taps]`.
    pub(super) fn new(
        op: &'static str,
        weights: &[i8],
        taps: usize,
        zero_points: Option<&[i8]>,
    ) -> Result<Self> {
        let channels = weights.len() / taps;
        let padded = channels.next_multiple_of(BLOCK);
        let mut packed = Self {
            weights: Buffer::try_new(op, &[padded, taps.next_multiple_of(2)])?,
            sums: zeros(op, padded)?,
            channels,
            taps,
        };
        for (i, &weight) in weights.iter().enumerate() {
            let (channel, place) = (i / taps, packed.place(i));
            let weight = i16::from(weight) - zero_points.map_or(0, |zeros| zeros[channel].into());
            packed.weights[place] = weight;
            packed.sums[channel] += i32::from(weight);
        }
        Ok(packed)
    }

    /// Where weight `i` of `[channels][taps]` is kept.
    fn place(&self, i: usize) -> usize {
        let (channel, tap) = (i / self.taps, i % self.taps);
        ((channel / BLOCK * self.taps.div_ceil(2) + tap / 2) * BLOCK + channel % BLOCK) * 2
            + tap % 2
    }

    /// The weights again, if they had no zero points.
    pub(super) fn unpack(&self) -> Vec<i8> {
        (0..self.channels * self.taps)
            .map(|i| self.weights[self.place(i)] as i8)
            .collect()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.weights[..]) + size_of_val(&self.sums[..])
    }

    /// # Safety
    /// As [`Job`] says.
    pub(super) unsafe fn run(&self, cx: &Context, job: &Job) {
        let Job {
            image,
            slides: [vertical, horizontal],
            finish,
            grid,
            ..
        } = *job;
        let (pixels, taps) = (job.rows.len(), self.taps.next_multiple_of(2));
        let epilogue = Epilogue {
            finish,
            grid,
            first: 0,
            column_sums: &self.sums,
        };
        // A product here costs about four of a matrix's.
        let workers = gemm::workers_for(cx, &[pixels, self.channels, taps, 4]);
        cx.share(workers, pixels.div_ceil(PIXELS), &|tasks| {
            let (mut sums, mut rows, mut offsets) = (Sums::new(PIXELS), Vec::new(), Vec::new());
            for first in tasks.map(|task| task * PIXELS) {
                rows.clear();
                offsets.clear();
                for pixel in first..pixels.min(first + PIXELS) {
                    rows.push(job.row(pixel));
                    let (y, x) = (pixel / horizontal.output, pixel % horizontal.output);
                    for y in (0..vertical.kernel).map(|tap| vertical.pixel(y, tap)) {
                        let columns = (0..horizontal.kernel).map(|tap| horizontal.pixel(x, tap));
                        offsets.extend(columns.map(|x| Some(image.offset(y?, x?))));
                    }
                    offsets.resize(rows.len() * taps, None);
                }
                let rows: &[Row] = &rows;
                for (block, weights) in self.weights.chunks(BLOCK * taps).enumerate() {
                    let (channel, sums) = (block * BLOCK, sums.rows(rows.len()));
                    dispatch!(cx.level(), simd => {
                        for (sums, offsets) in sums.iter_mut().zip(offsets.chunks(taps)) {
                            *sums = window(simd, job, offsets, channel, weights);
                        }
                    });
                    // SAFETY: the tasks partition the job's rows, and the blocks its columns.
                    unsafe {
                        epilogue.store(
                            cx.level(),
                            sums,
                            rows,
                            channel..self.channels.min(channel + BLOCK),
                        )
                    };
                }
            }
        });
    }
}

/// The raw sums of one window, whose taps are at `offsets`, for a block of channels.
#[inline(always)]
fn window<S: Simd>(
    simd: S,
    job: &Job,
    offsets: &[Option<usize>],
    channel: usize,
    weights: &[i16],
) -> Block<i32> {
    let mut sums = [i32x8::splat(simd, 0); 4];
    for (pair, weights) in offsets
        .as_chunks::<2>()
        .0
        .iter()
        .zip(weights.as_chunks::<{ 2 * BLOCK }>().0)
    {
        let mut codes = [u8x32::load_array(simd, job.image.padding()); 2];
        for (codes, offset) in codes.iter_mut().zip(pair) {
            if let Some(offset) = offset {
                *codes = u8x32::load_array(simd, job.image.codes_at(offset + channel));
            }
        }
        let (low, high) = codes[0].interleave(codes[1]);
        let ((a, b), (c, d)) = (low.widen(), high.widen());
        sums = four!(|i| {
            let codes: i16x16<S> = [a, b, c, d][i].bitcast();
            sums[i] + codes.pairwise_dot_product(load::<S, i16x16<S>>(simd, weights, i))
        });
    }
    let mut block = [0; BLOCK];
    for (i, sum) in sums.into_iter().enumerate() {
        store(sum, &mut block, i);
    }
    block
}
