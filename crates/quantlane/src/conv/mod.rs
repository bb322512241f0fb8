//! Convolution: packing chooses one of three kernels, and each runs on one channels-last image.

mod depthwise;
pub(crate) mod image;
mod patches;
pub(crate) mod window;
#[cfg(target_arch = "x86_64")]
mod winograd;

use std::ops::Range;

use crate::buffer::zeros;
use crate::error::{Result, bail};
use crate::gemm::tile::Tile;
use crate::gemm::{self, Activations, Finish, Matrix, Row};
use crate::layout::Order;
use crate::strided::{self, Grid, Output};
use crate::{Context, View, ViewMut};
use depthwise::Depthwise;
use image::{Image, Images};
use patches::Patches;
use window::{Conv2dOptions, Slide};

/// A convolution's packed weights, and its options.
pub(crate) struct Filters {
    /// `[outputs, inputs of a group, height, width]`.
    pub(crate) shape: [usize; 4],
    pub(crate) options: Conv2dOptions,
    kernel: Kernel,
}

enum Kernel {
    /// A matrix for each group, multiplied by [`Patches`].
    Product(Vec<Matrix>),
    Depthwise(Depthwise),
    #[cfg(target_arch = "x86_64")]
    Winograd(winograd::Winograd),
}

/// One image's convolution. `grid` has `rows`, one for each output pixel, and a column for each
/// output channel. A kernel writes all of them, and nothing else does meanwhile.
struct Job<'a> {
    image: Image<'a>,
    slides: [Slide; 2],
    finish: Finish<'a>,
    grid: &'a Grid,
    rows: Range<usize>,
}

impl Job<'_> {
    fn row(&self, pixel: usize) -> Row {
        let coding = self.image.coding;
        Row {
            to: self.grid.row(self.rows.start + pixel),
            scale: coding.scale,
            zero: coding.zero,
        }
    }
}

/// The strides of `shape` when it is stored as `[outputs][height][width][inputs]`.
fn taps_outermost([_, inputs, height, width]: [usize; 4]) -> [isize; 4] {
    [height * width * inputs, 1, width * inputs, inputs].map(|stride| stride as isize)
}

impl Filters {
    pub(crate) fn new(
        cx: &Context,
        op: &'static str,
        w: &View<i8>,
        zero_points: &[i8],
        options: Conv2dOptions,
    ) -> Result<Self> {
        let Ok(shape @ [outputs, inputs, height, width]) = <[usize; 4]>::try_from(w.shape()) else {
            bail!(
                Shape,
                op,
                "the weights have shape {:?}, not [out, in / groups, h, w]",
                w.shape()
            );
        };
        window::check_steps(op, [height, width], &options)?;
        let (groups, depth) = (options.groups, inputs * height * width);
        if outputs == 0 || inputs == 0 {
            bail!(Shape, op, "weights of shape {shape:?} have no channels");
        }
        if groups == 0 || !outputs.is_multiple_of(groups) {
            bail!(
                Shape,
                op,
                "{outputs} output channels do not split into {groups} groups"
            );
        }
        gemm::check_depth(op, depth)?;
        let mut weights = zeros(op, outputs * depth)?;
        strided::copy(
            cx,
            op,
            w.source(),
            &mut ViewMut::strided(&mut weights, 0, &shape, &taps_outermost(shape))?,
        )?;
        let zero_points = gemm::weight_zeros(op, zero_points, outputs)?;

        let with = |kernel| {
            Ok(Self {
                shape,
                options,
                kernel,
            })
        };
        if inputs == 1 && outputs == groups {
            return with(Kernel::Depthwise(Depthwise::new(
                op,
                &weights,
                depth,
                zero_points.as_deref(),
            )?));
        }
        #[cfg(target_arch = "x86_64")]
        if let (Some(avx2), None) = (winograd::Winograd::suits(cx, shape, &options), &zero_points) {
            return with(Kernel::Winograd(winograd::Winograd::new(
                op, avx2, &weights, inputs,
            )?));
        }
        let columns = outputs / groups;
        let matrices = weights
            .chunks(columns * depth)
            .enumerate()
            .map(|(group, weights)| {
                let zero_points = zero_points
                    .as_ref()
                    .map(|all| all[group * columns..][..columns].to_vec());
                let b = View::strided(weights, 0, &[depth, columns], &[1, depth as isize])?;
                Matrix::new(cx, op, Tile::of(cx), &b, zero_points)
            });
        with(Kernel::Product(matrices.collect::<Result<_>>()?))
    }

    /// The memory that the packed weights take.
    pub(crate) fn bytes(&self) -> usize {
        match &self.kernel {
            Kernel::Product(groups) => groups.iter().map(Matrix::bytes).sum(),
            Kernel::Depthwise(kernel) => kernel.bytes(),
            #[cfg(target_arch = "x86_64")]
            Kernel::Winograd(kernel) => kernel.bytes(),
        }
    }

    /// The weights again, row-major, if they had no zero points.
    pub(crate) fn unpack(&self) -> Vec<i8> {
        let stored: Vec<i8> = match &self.kernel {
            Kernel::Product(groups) => groups.iter().flat_map(Matrix::unpack).collect(),
            Kernel::Depthwise(kernel) => kernel.unpack(),
            #[cfg(target_arch = "x86_64")]
            Kernel::Winograd(kernel) => kernel.unpack(),
        };
        let [_, inputs, height, width] = self.shape;
        let taps = height * width;
        let filters = stored.chunks(inputs * taps);
        filters
            .flat_map(|filter| (0..filter.len()).map(move |i| filter[i % taps * inputs + i / taps]))
            .collect()
    }

    /// Convolves `x`, shaped `[n, c, h, w]`. A new output is channels-last.
    #[allow(unsafe_code)]
    pub(crate) fn run(
        &self,
        cx: &Context,
        op: &'static str,
        x: Activations,
        finish: Finish,
        out: &mut dyn Output,
    ) -> Result<()> {
        let ([outputs, inputs, height, width], input) = (self.shape, &x.layout.shape);
        let slides = Slide::both(op, input, [height, width], &self.options)?;
        let channels = inputs * self.options.groups;
        if input[1] != channels {
            bail!(
                Shape,
                op,
                "x has shape {input:?}, but the weights need {channels} channels"
            );
        }
        let shape = [input[0], outputs, slides[0].output, slides[1].output];
        let mut images = Images::new(op, x)?;
        let fill = &mut |grid: &Grid| {
            let pixels = shape[2] * shape[3];
            for index in 0..shape[0] {
                let (image, rows) = (images.get(cx, index), index * pixels..(index + 1) * pixels);
                let job = Job {
                    image,
                    slides,
                    finish,
                    grid,
                    rows,
                };
                // SAFETY: the job is as `Job` says, and the images run one after another.
                unsafe {
                    match &self.kernel {
                        Kernel::Product(groups) => {
                            let patches = Patches {
                                image,
                                slides,
                                channels: inputs,
                            };
                            gemm::multiply(cx, &patches, groups, finish, grid, job.rows);
                        }
                        Kernel::Depthwise(kernel) => kernel.run(cx, &job),
                        #[cfg(target_arch = "x86_64")]
                        Kernel::Winograd(kernel) => kernel.run(cx, &job),
                    }
                }
            }
        };
        // SAFETY: the jobs' rows make up the grid's.
        unsafe { Grid::write(out, op, (&shape, Order::ChannelsLast), 1, fill) }
    }
}
