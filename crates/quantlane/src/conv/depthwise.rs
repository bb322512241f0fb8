//! Depthwise convolution: one filter for each channel, with the channels across the vector lanes.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i32x8, u16x16, u32x8};

use super::Job;
use crate::Context;
use crate::buffer::{Buffer, zeros};
use crate::error::Result;
use crate::gemm::{self, Epilogue, Row, Sums};
use crate::simd::{BLOCK, Block, dispatch, four, load};

/// The pixels of one task.
const PIXELS: usize = 64;

/// Filters as `[block of channels][pair of taps][lane][2]`, less their zero points. In i16, a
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
        let lane = channel % 4 * 8 + channel % BLOCK / 4;
        ((channel / BLOCK * self.taps.div_ceil(2) + tap / 2) * BLOCK + lane) * 2 + tap % 2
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
        // Blocks are read whole. Where that would pass the image's end, a padded copy stands in.
        let padding = vec![image.coding.zero as u8; self.channels + BLOCK];
        let safe = image.codes.len().saturating_sub(padding.len());
        let end = [&image.codes[safe..], &padding[..]].concat();
        let pixel_at = |offset: usize| match offset.checked_sub(safe) {
            None => image.codes[offset..].as_ptr(),
            Some(offset) => end[offset..].as_ptr(),
        };

        cx.share(workers, pixels.div_ceil(PIXELS), &|tasks| {
            let (mut sums, mut rows) = (Sums::new(PIXELS), Vec::<Row>::new());
            let mut windows = vec![padding.as_ptr(); PIXELS * taps];
            for first in tasks.map(|task| task * PIXELS) {
                rows.clear();
                let (mut y, mut x) = (first / horizontal.output, first % horizontal.output);
                for (pixel, window) in (first..pixels).zip(windows.chunks_exact_mut(taps)) {
                    rows.push(job.row(pixel));
                    for (tap, row) in window
                        .chunks_mut(horizontal.kernel)
                        .take(vertical.kernel)
                        .enumerate()
                    {
                        let y = vertical.pixel(y, tap);
                        for (tap, codes) in row.iter_mut().enumerate() {
                            let pixel = y.zip(horizontal.pixel(x, tap));
                            *codes = pixel
                                .map_or(padding.as_ptr(), |(y, x)| pixel_at(image.offset(y, x)));
                        }
                    }
                    (y, x) = if x + 1 < horizontal.output {
                        (y, x + 1)
                    } else {
                        (y + 1, 0)
                    };
                }
                for (block, weights) in self.weights.chunks(BLOCK * taps).enumerate() {
                    let (channel, sums) = (block * BLOCK, sums.rows(rows.len()));
                    dispatch!(cx.level(), simd => {
                        for (sums, window) in sums.iter_mut().zip(windows.chunks_exact(taps)) {
                            // SAFETY: every pointer starts a pixel's channels and a block more.
                            *sums = unsafe { convolve(simd, window, channel, weights) };
                        }
                    });
                    // SAFETY: the tasks partition the job's rows, and the blocks its columns.
                    unsafe {
                        epilogue.store(
                            cx.level(),
                            sums,
                            &rows,
                            channel..self.channels.min(channel + BLOCK),
                        )
                    };
                }
            }
        });
    }
}

/// The raw sums of one window, for a block of channels.
///
/// The four bytes of each 32-bit lane are taken apart with masks and shifts, which unlike shuffles
/// run on any port. Sum `i` so has channels `i`, `i + 4` and so on, and is put in order at the end.
///
/// # Safety
/// Each tap must have a readable block from `channel` on.
#[inline(always)]
unsafe fn convolve<S: Simd>(
    simd: S,
    taps: &[*const u8],
    channel: usize,
    weights: &[i16],
) -> Block<i32> {
    let mut sums = [i32x8::splat(simd, 0); 4];
    for (pair, weights) in taps
        .as_chunks::<2>()
        .0
        .iter()
        .zip(weights.as_chunks::<{ 2 * BLOCK }>().0)
    {
        // SAFETY: the caller's contract.
        let [a, b] = unsafe {
            [
                pair[0].add(channel).cast::<[u32; 8]>().read_unaligned(),
                pair[1].add(channel).cast::<[u32; 8]>().read_unaligned(),
            ]
        };
        let (a, b) = (u32x8::load_array(simd, a), u32x8::load_array(simd, b));
        let low: u16x16<S> = (a & 0xffff | b << 16).bitcast();
        let high: u16x16<S> = (a >> 16 | b & 0xffff_0000).bitcast();
        let codes = [low & 0xff, low >> 8, high & 0xff, high >> 8];
        sums = four!(|i| {
            let codes: i16x16<S> = codes[i].bitcast();
            sums[i] + codes.pairwise_dot_product(load::<S, i16x16<S>>(simd, weights, i))
        });
    }
    let (even, odd) = (sums[0].interleave(sums[2]), sums[1].interleave(sums[3]));
    let ((a, b), (c, d)) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
    bytemuck::cast([a.to_array(), b.to_array(), c.to_array(), d.to_array()])
}
