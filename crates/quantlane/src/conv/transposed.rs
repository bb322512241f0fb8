//! The geometry of a transposed convolution, as an ordinary one and a pixel shuffle.
//!
//! Output `stride * m + phase` takes tap `phase + stride * j` from input `m - j`. So all the phases share
//! one window, and a convolution with a filter for each computes them with no product by an inserted zero.

use crate::array::Array;
use crate::buffer::zeroed;
use crate::context::Context;
use crate::conv::window::Conv2dOptions;
use crate::element::Element;
use crate::error::{Result, bail};
use crate::gemm::MAX_DEPTH;
use crate::layout::{Layout, Order};

pub(crate) const OP: &str = "QConvTranspose";

/// How a transposed convolution spreads its input. Pairs are `[vertical, horizontal]`.
///
/// An axis of `len` becomes `(len - 1) * stride + dilation * (kernel - 1) + 1 + output_padding - 2 * padding`.
///
/// ```
/// let options = quantlane::ConvTransposeOptions::new().with_stride([2, 2]).with_padding([1, 1]);
/// assert_eq!(options.output_size([4, 4], [8, 3])?, [16, 6]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConvTransposeOptions {
    /// The distance between the places that neighbouring inputs reach.
    pub stride: [usize; 2],
    /// The pixels cut from each side of the result.
    pub padding: [usize; 2],
    /// The pixels added at its bottom and its right.
    pub output_padding: [usize; 2],
    /// The distance between a filter's taps.
    pub dilation: [usize; 2],
    /// The number of groups that the channels are split into.
    pub groups: usize,
}

impl Default for ConvTransposeOptions {
    fn default() -> Self {
        Self::new()
    }
}

macro_rules! setters {
    ($($method:ident $field:ident: $type:ty;)+) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), ").")]
        #[must_use]
        pub const fn $method(self, $field: $type) -> Self {
            Self { $field, ..self }
        }
    )+};
}

impl ConvTransposeOptions {
    /// Stride 1, no padding, no dilation and one group.
    pub const fn new() -> Self {
        Self {
            stride: [1, 1],
            padding: [0, 0],
            output_padding: [0, 0],
            dilation: [1, 1],
            groups: 1,
        }
    }

    setters! {
        with_stride stride: [usize; 2];
        with_padding padding: [usize; 2];
        with_output_padding output_padding: [usize; 2];
        with_dilation dilation: [usize; 2];
        with_groups groups: usize;
    }

    /// The height and width of the result, for a `kernel` on images of `size`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if the images or the result would have no pixels, or too many.
    pub fn output_size(&self, kernel: [usize; 2], size: [usize; 2]) -> Result<[usize; 2]> {
        let len = |axis: usize| {
            let reach = self.dilation[axis].checked_mul(kernel[axis].checked_sub(1)?)?;
            let full = size[axis]
                .checked_sub(1)?
                .checked_mul(self.stride[axis])?
                .checked_add(reach)?;
            full.checked_add(self.output_padding[axis])?
                .checked_sub(self.padding[axis].checked_mul(2)?)?
                .checked_add(1)
        };
        match [len(0), len(1)] {
            [Some(height), Some(width)] => Ok([height, width]),
            _ => bail!(
                Shape,
                OP,
                "a kernel of {kernel:?} on images of {size:?} gives no pixels, or too many, with {self:?}"
            ),
        }
    }
}

/// One axis.
#[derive(Clone, Copy)]
struct Axis {
    kernel: usize,
    phases: usize,
    /// The distance between taps of the kernel that the window holds as zeros, and that it leaves to its dilation.
    spread: usize,
    dilation: usize,
    taps: usize,
    padding: [usize; 2],
    /// What the result drops from the start of the shuffled pixels.
    skipped: usize,
}

impl Axis {
    fn new(kernel: usize, options: &ConvTransposeOptions, axis: usize) -> Self {
        let (stride, cut) = (options.stride[axis], options.padding[axis]);
        let (spread, dilation) = if stride == 1 {
            (1, options.dilation[axis])
        } else {
            (options.dilation[axis], 1)
        };
        let taps = spread * (kernel - 1) / stride + 1;
        let (reach, end) = (
            dilation * (taps - 1),
            options.dilation[axis] * (kernel - 1) + options.output_padding[axis],
        );
        let first = reach.min(cut / stride);
        let padding = [reach - first, end.saturating_sub(cut) / stride];
        Self {
            kernel,
            phases: stride,
            spread,
            dilation,
            taps,
            padding,
            skipped: cut - first * stride,
        }
    }

    /// The phase that has tap `k` of the kernel, and its place in the window.
    fn place(self, k: usize) -> (usize, usize) {
        (
            k * self.spread % self.phases,
            self.taps - 1 - k * self.spread / self.phases,
        )
    }
}

/// The convolution's outputs are `[group][vertical phase][horizontal phase][output]`.
#[derive(Clone, Copy)]
pub(crate) struct SubPixel {
    pub(crate) options: ConvTransposeOptions,
    /// `[out, in / groups, h, w]`.
    pub(crate) shape: [usize; 4],
    axes: [Axis; 2],
}

impl SubPixel {
    /// Panics if `shape` is empty.
    pub(crate) fn new(shape: [usize; 4], options: ConvTransposeOptions) -> Result<Self> {
        /// Far above any model's, and low enough that nothing here overflows.
        const LIMIT: usize = 1 << 12;
        let ConvTransposeOptions {
            stride,
            padding,
            output_padding,
            dilation,
            groups,
        } = options;
        let steps = [stride, dilation]
            .into_iter()
            .flatten()
            .all(|step| (1..=LIMIT).contains(&step));
        if !steps
            || [padding, output_padding]
                .into_iter()
                .flatten()
                .any(|len| len > LIMIT)
        {
            bail!(
                Shape,
                OP,
                "a stride or dilation is 0, or a setting is above {LIMIT}, in {options:?}"
            );
        }
        if groups == 0
            || !shape[0].is_multiple_of(groups)
            || shape[1..].iter().product::<usize>() > MAX_DEPTH
        {
            bail!(
                Shape,
                OP,
                "weights of shape {shape:?} do not split into {groups} groups, or have more than {MAX_DEPTH} a filter"
            );
        }
        Ok(Self {
            options,
            shape,
            axes: [0, 1].map(|axis| Axis::new(shape[2 + axis], &options, axis)),
        })
    }

    /// The shape of the convolution's weights, and its options.
    pub(crate) fn convolution(&self) -> ([usize; 4], Conv2dOptions) {
        let [y, x] = self.axes;
        let options = Conv2dOptions {
            stride: [1, 1],
            padding: [y.padding[0], x.padding[0], y.padding[1], x.padding[1]],
            dilation: [y.dilation, x.dilation],
            groups: self.options.groups,
        };
        (
            [
                self.shape[0].saturating_mul(y.phases * x.phases),
                self.shape[1],
                y.taps,
                x.taps,
            ],
            options,
        )
    }

    /// The convolution's output for a `phase` of `output`.
    pub(crate) fn channel(&self, output: usize, phase: usize) -> usize {
        let (each, [y, x]) = (self.shape[0] / self.options.groups, self.axes);
        (output / each * y.phases * x.phases + phase) * each + output % each
    }

    /// The output that the convolution's `channel` is a phase of.
    pub(crate) fn output(&self, channel: usize) -> usize {
        let (each, [y, x]) = (self.shape[0] / self.options.groups, self.axes);
        channel / (each * y.phases * x.phases) * each + channel % each
    }

    /// For each weight in row-major order, its place among the convolution's.
    pub(crate) fn places(&self) -> impl Iterator<Item = usize> {
        let ([y, x], inputs) = (self.axes, self.shape[1]);
        (0..self.shape.iter().product()).map(move |i| {
            let (filter, tap) = (i / (y.kernel * x.kernel), i % (y.kernel * x.kernel));
            let ((down, row), (across, column)) =
                (y.place(tap / x.kernel), x.place(tap % x.kernel));
            let channel = self.channel(filter / inputs, down * x.phases + across);
            ((channel * inputs + filter % inputs) * y.taps + row) * x.taps + column
        })
    }

    /// The result of `size`, from the convolution's. Both are channels-last.
    pub(crate) fn shuffle<T: Element>(
        &self,
        cx: &Context,
        phases: Array<T>,
        [height, width]: [usize; 2],
    ) -> Result<Array<T>> {
        let (&[batch, all, rows, columns], [y, x]) = (phases.shape(), self.axes) else {
            unreachable!("a convolution gives images");
        };
        let (outputs, groups, from) = (self.shape[0], self.options.groups, phases.into_storage());
        let layout = Layout::dense(OP, &[batch, outputs, height, width], Order::ChannelsLast)?;
        let (mut data, each) = (zeroed(OP, layout.len())?, outputs / groups);
        cx.try_share_chunks(
            cx.workers_for(size_of_val(&data[..])),
            &mut data,
            width * outputs,
            |i, mut out| {
                let row = i % height + y.skipped;
                let line =
                    &from[(i / height * rows + row / y.phases) * columns * all..][..columns * all];
                let mut phase = x.skipped % x.phases;
                for pixel in line.chunks_exact(all).skip(x.skipped / x.phases) {
                    while phase < x.phases && !out.is_empty() {
                        // With one group, the phases of a row are one run.
                        let count = if groups == 1 {
                            (x.phases - phase).min(out.len() / outputs)
                        } else {
                            1
                        };
                        let first = (row % y.phases * x.phases + phase) * each;
                        for group in pixel.chunks_exact(all / groups) {
                            out.split_off_mut(..count * each)
                                .expect("the row has room")
                                .copy_from_slice(&group[first..][..count * each]);
                        }
                        phase += count;
                    }
                    phase = 0;
                }
                Ok(())
            },
        )?;
        Ok(Array::from_parts(data, layout))
    }
}
