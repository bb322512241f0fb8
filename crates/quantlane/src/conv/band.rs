//! A partial im2col: each of a block's windows becomes one run of memory, which a tile reads in place.
//!
//! A band holds the input lines under one output row, column by column, with the padding filled in.
//! A window is then `kernel width` neighbouring columns, and overlaps the next window just as it
//! does in the image. A code is copied once for each line of the kernel, not once for each tap; a
//! tile needs one pointer a pixel and pads the depth only once; and each thread makes its own band,
//! in its own cache, however large the image and its padding are.

use std::ops::Range;

use super::job::segments;
use super::window::Slide;

/// How windows share a band's columns.
#[derive(Clone, Copy)]
pub(super) struct Band {
    slides: [Slide; 2],
    /// Windows this far apart share columns. That is 1 unless they are dilated or do not touch.
    phases: usize,
    /// The columns from one such window to the next.
    advance: usize,
}

/// The columns under some windows of one output row.
pub(super) struct Strip {
    pub(super) image: usize,
    pub(super) y: usize,
    /// Its place in the band.
    pub(super) columns: Range<usize>,
    /// Those that are not padding.
    pub(super) inside: Range<usize>,
    /// The image's column under the first of those. The next are the dilation apart.
    pub(super) x: usize,
    /// The first window's number in the block, and how many there are.
    windows: (usize, usize),
}

impl Band {
    pub(super) fn new(slides: [Slide; 2]) -> Self {
        let Slide {
            stride,
            dilation,
            kernel,
            ..
        } = slides[1];
        let common = greatest_common_divisor(stride, dilation);
        let (phases, advance) = if stride / common <= kernel {
            (dilation / common, stride / common)
        } else {
            (usize::MAX, kernel)
        };
        Self {
            slides,
            phases,
            advance,
        }
    }

    /// About how many columns each window adds.
    pub(super) fn advance(&self) -> usize {
        self.advance
    }

    /// Sets `strips` to those of `pixels`, and returns the number of columns.
    pub(super) fn plan(&self, pixels: Range<usize>, strips: &mut Vec<Strip>) -> usize {
        let Slide {
            input,
            kernel,
            stride,
            dilation,
            before,
            ..
        } = self.slides[1];
        let (mut window, mut end) = (0, 0);
        strips.clear();
        for segment in segments(self.slides, pixels) {
            for phase in 0..segment.xs.len().min(self.phases) {
                let count = (segment.xs.len() - phase).div_ceil(self.phases);
                let (len, left) = (
                    (count - 1) * self.advance + kernel,
                    (segment.xs.start + phase) * stride,
                );
                let columns_before =
                    |edge: usize| edge.saturating_sub(left).div_ceil(dilation).min(len);
                let (lead, stop) = (columns_before(before), columns_before(before + input));
                strips.push(Strip {
                    image: segment.image,
                    y: segment.y,
                    columns: end..end + len,
                    inside: end + lead..end + stop,
                    x: if lead < stop {
                        left + lead * dilation - before
                    } else {
                        0
                    },
                    windows: (window + phase, count),
                });
                end += len;
            }
            window += segment.xs.len();
        }
        end
    }

    /// Points each of `rows` at its window, in a band at `start` whose columns have `bytes`.
    pub(super) fn point(
        &self,
        strips: &[Strip],
        start: *const u8,
        bytes: usize,
        rows: &mut [*const u8],
    ) {
        for strip in strips {
            let (first, count) = strip.windows;
            let window =
                |i: usize| start.wrapping_add((strip.columns.start + i * self.advance) * bytes);
            if self.phases == 1 {
                (rows[first..][..count].iter_mut().enumerate())
                    .for_each(|(i, row)| *row = window(i));
            } else {
                (0..count).for_each(|i| rows[first + i * self.phases] = window(i));
            }
        }
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
