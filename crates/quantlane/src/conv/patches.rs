//! A convolution's windows as the rows of a matrix product, gathered one block at a time.

use std::ops::Range;

use super::image::Image;
use super::window::Slide;
use crate::Context;
use crate::gemm::tile::CHUNK;
use crate::gemm::{RowSource, Staged, Workspace};
use crate::simd::{BLOCK, dispatch};

/// One row for each output pixel, ordered `[kernel row][kernel column][channel of the group]`.
pub(super) struct Patches<'a> {
    pub(super) image: Image<'a>,
    pub(super) slides: [Slide; 2],
    /// The input channels of one group.
    pub(super) channels: usize,
}

impl RowSource for Patches<'_> {
    fn stage<'a>(
        &'a self,
        cx: &Context,
        group: usize,
        rows: Range<usize>,
        workspace: &'a mut Workspace,
    ) -> Staged<'a> {
        let (
            Self {
                image,
                slides,
                channels,
            },
            first,
        ) = (self, group * self.channels);
        let pointwise =
            |slide: &Slide| (slide.kernel, slide.stride, slide.output) == (1, 1, slide.input);
        if slides.iter().all(pointwise) && *channels > 0 && channels.is_multiple_of(CHUNK) {
            let codes = &image.codes[rows.start * image.channels + first..];
            return workspace.borrow(rows.len(), image.coding, codes, image.channels);
        }
        workspace.fill(rows.len(), image.coding, |codes, pitch| {
            dispatch!(cx.level(), _simd => self.gather(first, rows, codes, pitch));
        })
    }
}

impl Patches<'_> {
    /// Runs are moved in whole blocks. What one spills is overwritten by the next, or meets zero
    /// weights.
    #[inline(always)]
    fn gather(&self, first: usize, rows: Range<usize>, codes: &mut [u8], pitch: usize) {
        let Self {
            image,
            slides: [vertical, horizontal],
            channels,
        } = *self;
        // Then a kernel row that is clear of the edges is one run.
        let adjacent = horizontal.dilation == 1 && channels == image.channels;
        let (mut y, mut x) = (
            rows.start / horizontal.output,
            rows.start % horizontal.output,
        );
        for row in 0..rows.len() {
            let mut at = row * pitch;
            macro_rules! put {
                ($from:expr, $len:expr) => {
                    let (from, len): (Option<usize>, usize) = ($from, $len);
                    for done in (0..len).step_by(BLOCK) {
                        let block = match from {
                            Some(from) => image.codes_at(from + done),
                            None => image.padding(),
                        };
                        codes[at + done..][..BLOCK].copy_from_slice(&block);
                    }
                    at += len;
                };
            }
            let inside = horizontal.pixels(x);
            for tap in 0..vertical.kernel {
                let input_y = vertical.pixel(y, tap);
                if input_y.is_none() || adjacent && inside.len() == horizontal.kernel {
                    put!(
                        input_y.map(|y| image.offset(y, inside.start)),
                        horizontal.kernel * channels
                    );
                    continue;
                }
                for tap in 0..horizontal.kernel {
                    let pixel = input_y.zip(horizontal.pixel(x, tap));
                    put!(pixel.map(|(y, x)| image.offset(y, x) + first), channels);
                }
            }
            (y, x) = if x + 1 < horizontal.output {
                (y, x + 1)
            } else {
                (y + 1, 0)
            };
        }
    }
}
