//! Sliding windows: their options, and the geometry that convolution and pooling share.

use crate::buffer::collected;
use crate::error::{Result, bail};

/// How a convolution's kernel moves over its input. Pairs are `[vertical, horizontal]`.
///
/// ```
/// let options = quantlane::Conv2dOptions::new().with_stride([2, 2]).with_padding([1; 4]);
/// assert_eq!(options.groups, 1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Conv2dOptions {
    /// The distance between windows.
    pub stride: [usize; 2],
    /// The pixels added at the `[top, left, bottom, right]`. They hold the input's zero point.
    pub padding: [usize; 4],
    /// The distance between a window's taps.
    pub dilation: [usize; 2],
    /// The number of groups that the channels are split into.
    pub groups: usize,
}

impl Conv2dOptions {
    /// Stride 1, no padding, no dilation and one group.
    pub const fn new() -> Self {
        Self {
            stride: [1, 1],
            padding: [0; 4],
            dilation: [1, 1],
            groups: 1,
        }
    }

    /// Sets [`stride`](Self::stride).
    #[must_use]
    pub const fn with_stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets [`padding`](Self::padding).
    #[must_use]
    pub const fn with_padding(self, padding: [usize; 4]) -> Self {
        Self { padding, ..self }
    }

    /// Sets [`dilation`](Self::dilation).
    #[must_use]
    pub const fn with_dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Sets [`groups`](Self::groups).
    #[must_use]
    pub const fn with_groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The height and width of the result, for a `kernel` on images of `shape`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) unless that is `[n, c, h, w]` and the kernel fits it.
    pub fn output_size(&self, kernel: [usize; 2], shape: &[usize]) -> Result<[usize; 2]> {
        Ok(Slide::both("conv2d", shape, kernel, self)?.map(|slide| slide.output))
    }
}

impl Default for Conv2dOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// How a convolution's kernel moves along a sequence.
///
/// ```
/// let options = quantlane::Conv1dOptions::new().with_stride(2).with_padding([2, 0]);
/// assert_eq!(options.groups, 1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Conv1dOptions {
    /// The distance between windows.
    pub stride: usize,
    /// The places added `[before, after]`. They hold the input's zero point.
    pub padding: [usize; 2],
    /// The distance between a window's taps.
    pub dilation: usize,
    /// The number of groups that the channels are split into.
    pub groups: usize,
}

impl Conv1dOptions {
    /// Stride 1, no padding, no dilation and one group.
    pub const fn new() -> Self {
        Self {
            stride: 1,
            padding: [0; 2],
            dilation: 1,
            groups: 1,
        }
    }

    /// Sets [`stride`](Self::stride).
    #[must_use]
    pub const fn with_stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Sets [`padding`](Self::padding).
    #[must_use]
    pub const fn with_padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// Sets [`dilation`](Self::dilation).
    #[must_use]
    pub const fn with_dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// Sets [`groups`](Self::groups).
    #[must_use]
    pub const fn with_groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

impl Default for Conv1dOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl From<Conv1dOptions> for Conv2dOptions {
    /// The same windows, over an image of one row.
    fn from(options: Conv1dOptions) -> Self {
        let Conv1dOptions {
            stride,
            padding: [before, after],
            dilation,
            groups,
        } = options;
        Self {
            stride: [1, stride],
            padding: [0, before, 0, after],
            dilation: [1, dilation],
            groups,
        }
    }
}

/// How a pooling window moves over its input. Pairs are `[vertical, horizontal]`.
///
/// ```
/// let options = quantlane::Pool2dOptions::new([3, 3]).with_stride([2, 2]).with_padding([1; 4]);
/// assert_eq!(options.kernel, [3, 3]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Pool2dOptions {
    /// The size of a window.
    pub kernel: [usize; 2],
    /// The distance between windows.
    pub stride: [usize; 2],
    /// How far windows reach past the `[top, left, bottom, right]`. Padding is never the maximum.
    pub padding: [usize; 4],
    /// Whether a last window that reaches past the padding counts, as long as it starts in the image.
    pub ceil_mode: bool,
    /// Whether an average counts the padding, as zeros. What lies past the padding never counts.
    pub count_padding: bool,
}

type Window = (std::ops::Range<usize>, usize);

impl Pool2dOptions {
    /// Windows that touch each other, with no padding.
    pub const fn new(kernel: [usize; 2]) -> Self {
        Self {
            kernel,
            stride: kernel,
            padding: [0; 4],
            ceil_mode: false,
            count_padding: false,
        }
    }

    /// Sets [`stride`](Self::stride).
    #[must_use]
    pub const fn with_stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets [`padding`](Self::padding).
    #[must_use]
    pub const fn with_padding(self, padding: [usize; 4]) -> Self {
        Self { padding, ..self }
    }

    /// Sets [`ceil_mode`](Self::ceil_mode).
    #[must_use]
    pub const fn with_ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Sets [`count_padding`](Self::count_padding).
    #[must_use]
    pub const fn with_count_padding(self, count_padding: bool) -> Self {
        Self {
            count_padding,
            ..self
        }
    }

    /// For the rows and then the columns of images of `shape`: each window's pixels, and what an average
    /// divides by for them.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape), as [`max_pool2d`](crate::max_pool2d) gives it.
    #[doc(hidden)]
    pub fn windows(self, shape: &[usize]) -> Result<[Vec<Window>; 2]> {
        let (op, (_, slides)) = ("pool2d", self.floored("pool2d", shape)?);
        let along = |axis: usize| {
            let window = |i| (slides[axis].pixels(i), self.counted(slides, axis, i));
            collected(op, (0..slides[axis].output).map(window))
        };
        Ok([along(0)?, along(1)?])
    }

    /// What an average divides by along `axis`, for the window at `position`.
    #[inline]
    pub(crate) fn counted(self, slides: [Slide; 2], axis: usize, position: usize) -> usize {
        let Slide {
            input,
            kernel,
            stride,
            before,
            ..
        } = slides[axis];
        match self.count_padding {
            true => kernel.min(before + input + self.padding[axis + 2] - position * stride),
            false => slides[axis].pixels(position).len(),
        }
    }

    /// The options that give the same windows over images of `shape` with no ceil mode, if the
    /// windows fit. That takes more padding at the bottom and the right.
    pub(crate) fn floored(self, op: &'static str, shape: &[usize]) -> Result<(Self, [Slide; 2])> {
        let Self {
            kernel,
            stride,
            mut padding,
            ..
        } = self;
        let window = Conv2dOptions::new().with_stride(stride);
        check_steps(op, kernel, &window)?;
        if (0..4).any(|side| padding[side] >= kernel[side % 2]) {
            bail!(
                Shape,
                op,
                "padding {padding:?} is not smaller than the kernel {kernel:?}"
            );
        }
        let &[_, _, height @ (1..), width @ (1..)] = shape else {
            bail!(
                Shape,
                op,
                "x has shape {shape:?}, not [n, c, h, w] with pixels"
            );
        };
        if self.ceil_mode {
            for (axis, len) in [height, width].into_iter().enumerate() {
                let [len, kernel, stride, before, after] = [
                    len,
                    kernel[axis],
                    stride[axis],
                    padding[axis],
                    padding[axis + 2],
                ]
                .map(|n| n as i128);
                let last = (before + len + after - kernel + stride - 1).div_euclid(stride) * stride;
                if (0..before + len).contains(&last) {
                    padding[axis + 2] = (last + kernel - before - len) as usize;
                }
            }
        }
        let slides = Slide::both(op, shape, kernel, &window.with_padding(padding))?;
        Ok((
            Self {
                padding,
                ceil_mode: false,
                ..self
            },
            slides,
        ))
    }
}

/// A window's path along one axis of an image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slide {
    pub(crate) input: usize,
    pub(crate) output: usize,
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    /// The padding before the first pixel.
    pub(crate) before: usize,
}

impl Slide {
    /// The vertical and horizontal slides over `shape`, which must be `[n, c, h, w]`.
    pub(crate) fn both(
        op: &'static str,
        shape: &[usize],
        kernel: [usize; 2],
        options: &Conv2dOptions,
    ) -> Result<[Self; 2]> {
        check_steps(op, kernel, options)?;
        let &[_, _, height, width] = shape else {
            bail!(Shape, op, "x has shape {shape:?}, not [n, c, h, w]");
        };
        let slide = |axis: usize, input: usize| {
            let (kernel, stride, dilation) =
                (kernel[axis], options.stride[axis], options.dilation[axis]);
            let (before, after) = (options.padding[axis], options.padding[axis + 2]);
            let padded = input
                .checked_add(before)?
                .checked_add(after)
                .filter(|&len| len <= isize::MAX as usize)?;
            let span = (kernel - 1).checked_mul(dilation)?.checked_add(1)?;
            let output = padded.checked_sub(span)? / stride + 1;
            Some(Self {
                input,
                output,
                kernel,
                stride,
                dilation,
                before,
            })
        };
        let (Some(vertical), Some(horizontal)) = (slide(0, height), slide(1, width)) else {
            let Conv2dOptions {
                padding, dilation, ..
            } = options;
            bail!(
                Shape,
                op,
                "a kernel of {kernel:?} with dilation {dilation:?} does not fit x of shape {shape:?} with padding {padding:?}"
            );
        };
        Ok([vertical, horizontal])
    }

    /// The input pixel under `tap` of the window at `position`, unless that is padding.
    #[inline(always)]
    pub(crate) fn pixel(&self, position: usize, tap: usize) -> Option<usize> {
        let pixel = (position * self.stride + tap * self.dilation).wrapping_sub(self.before);
        (pixel < self.input).then_some(pixel)
    }

    /// Whether any window reaches into the padding.
    pub(crate) fn meets_padding(&self) -> bool {
        self.before > 0 || self.pixel(self.output - 1, self.kernel - 1).is_none()
    }

    /// The input pixels under the window at `position`, which is not dilated.
    #[inline(always)]
    pub(crate) fn pixels(&self, position: usize) -> std::ops::Range<usize> {
        let clip = |padded: usize| padded.saturating_sub(self.before).min(self.input);
        clip(position * self.stride)..clip(position * self.stride + self.kernel)
    }
}

pub(crate) fn check_steps(
    op: &'static str,
    kernel: [usize; 2],
    options: &Conv2dOptions,
) -> Result<()> {
    for (name, pair) in [
        ("kernel", kernel),
        ("stride", options.stride),
        ("dilation", options.dilation),
    ] {
        if pair.contains(&0) {
            bail!(Shape, op, "{name} {pair:?} has a zero");
        }
    }
    Ok(())
}
