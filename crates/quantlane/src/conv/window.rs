//! Sliding windows: their options, and the geometry that convolution and pooling share.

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
}

impl Default for Conv2dOptions {
    fn default() -> Self {
        Self::new()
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
}

impl Pool2dOptions {
    /// Windows that touch each other, with no padding.
    pub const fn new(kernel: [usize; 2]) -> Self {
        Self {
            kernel,
            stride: kernel,
            padding: [0; 4],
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
