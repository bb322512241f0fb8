//! Fills a band with input lines, interleaved so that each lane holds a bunch of them.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u16x32;

use crate::arch::{Arch, Native};
use crate::conv::band::Strip;
use crate::conv::job::Job;
use crate::simd::target::Dot;
use crate::simd::{BLOCK, Codes, LANES, four, partial, unroll};

/// The input lines of `V` units of filters.
pub(super) struct Lines<'a, T: Dot<KR>, const KR: usize, const V: usize> {
    simd: T::S,
    job: &'a Job<'a>,
    /// The first filter's.
    channel: usize,
    /// Each filter's, counted from that, if filters share channels.
    picks: Option<Codes<T::S>>,
    padding: [u8; BLOCK],
}

impl<'a, T: Dot<KR>, const KR: usize, const V: usize> Lines<'a, T, KR, V> {
    #[inline(always)]
    pub(super) fn new(
        target: T,
        job: &'a Job<'a>,
        panel: &Range<usize>,
        multiplier: usize,
    ) -> Self {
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
            padding: [job.nhwc.qparams.zero as u8; BLOCK],
        }
    }

    /// Writes a strip's columns, each of `bunches` entries, to the band.
    #[inline(always)]
    pub(super) fn fill(&self, strip: &Strip, bunches: usize, band: &mut [[[u8; BLOCK]; V]]) {
        let (simd, nhwc, [vertical, horizontal]) = (self.simd, self.job.nhwc, self.job.slides);
        let Strip {
            columns, inside, ..
        } = strip;
        let padding = self.interleave([Codes::load_array(simd, self.padding); KR]);
        band[columns.start * bunches..inside.start * bunches].fill(padding);
        band[inside.end * bunches..columns.end * bunches].fill(padding);
        for first in (0..bunches).filter(|_| !inside.is_empty()) {
            // A line past the kernel's last meets zero weights.
            let mut lines = [(&self.padding[..], 0); KR];
            for (tap, line) in (first * KR..vertical.kernel).zip(&mut lines) {
                if let Some(y) = vertical.pixel(strip.y, tap) {
                    let start = nhwc.offset(strip.image, y, strip.x) + self.channel;
                    *line = (
                        &nhwc.codes[start..],
                        horizontal.dilation.saturating_mul(nhwc.channels),
                    );
                }
            }
            let to = &mut band[inside.start * bunches..inside.end * bunches];
            macro_rules! each_column {
                (|$codes:ident, $at:ident| $read:expr) => {
                    for column in 0..inside.len() {
                        let mut all = [Codes::splat(simd, 0); KR];
                        unroll!(i < KR => {
                            let ($codes, $at) = (lines[i].0, column * lines[i].1);
                            all[i] = $read;
                        });
                        if let Some(picks) = self.picks {
                            unroll!(i < KR => all[i] = all[i].swizzle_dyn(picks));
                        }
                        to[column * bunches + first] = self.interleave(all);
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
    fn interleave(&self, mut lines: [Codes<T::S>; KR]) -> [[u8; BLOCK]; V] {
        unroll!(i < KR => lines[i] ^= T::OFFSET);
        let pairs: [Codes<T::S>; 2] = lines[0].interleave(lines[1]).into();
        let units: [Codes<T::S>; 4] = if KR == 2 {
            four!(|v| {
                let halves: [[u8; BLOCK / 2]; 2] = bytemuck::cast(pairs[v / 2].to_array());
                Native::codes_to_i16(self.simd, halves[v % 2]).bitcast()
            })
        } else {
            let next: [Codes<T::S>; 2] = lines[KR - 2].interleave(lines[KR - 1]).into();
            four!(|v| {
                let [a, b]: [u16x32<T::S>; 2] = [pairs[v / 2].bitcast(), next[v / 2].bitcast()];
                if v.is_multiple_of(2) {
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
