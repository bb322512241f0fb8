//! One run of a convolution, as each method sees it.

use std::ops::Range;

use super::window::Slide;
use crate::gemm::Epilogue;
use crate::input::NhwcImages;

/// The convolution of some images. The output has `rows`, one for each pixel of each image,
/// and a column for each channel. A method writes all of them, and nothing else does meanwhile.
pub(super) struct Job<'a> {
    pub(super) nhwc: NhwcImages<'a>,
    pub(super) slides: [Slide; 2],
    pub(super) epilogue: &'a Epilogue<'a>,
    pub(super) rows: Range<usize>,
}

/// Neighbouring pixels of one output row.
pub(super) struct Segment {
    pub(super) image: usize,
    pub(super) y: usize,
    pub(super) xs: Range<usize>,
}

/// Cuts `pixels`, which count through the output's rows and images, where rows end.
#[inline(always)]
pub(super) fn segments(slides: [Slide; 2], pixels: Range<usize>) -> impl Iterator<Item = Segment> {
    let [height, width] = slides.map(|slide| slide.output);
    let (line, mut x, mut left) = (pixels.start / width, pixels.start % width, pixels.len());
    let (mut image, mut y) = (line / height, line % height);
    std::iter::from_fn(move || {
        let len = left.min(width - x);
        let segment = Segment {
            image,
            y,
            xs: x..x + len,
        };
        (left, x) = (left - len, 0);
        (image, y) = if y + 1 < height {
            (image, y + 1)
        } else {
            (image + 1, 0)
        };
        (len > 0).then_some(segment)
    })
}
