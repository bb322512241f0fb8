//! Convolution: packing chooses one of three methods, and each runs on channels-last codes.

#![allow(unsafe_code)]

mod band;
mod depthwise;
mod job;
mod product;
pub(crate) mod transposed;
pub(crate) mod window;
mod winograd;

use crate::arch::AnyKernels;
use crate::buffer::{reserved, zeroed};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::gemm::{self, Epilogue, Stages};
use crate::input::{Activations, Images};
use crate::layout::Order;
use crate::simd::LANES;
use crate::strided::{self, Output};
use crate::view::{View, ViewMut};
use depthwise::Depthwise;
use job::Job;
use product::Product;
use window::{Conv2dOptions, Slide};
use winograd::Winograd;

/// A convolution's packed weights, and its options.
pub(crate) struct Convolution {
    /// `[outputs, inputs of a group, height, width]`.
    pub(crate) shape: [usize; 4],
    pub(crate) options: Conv2dOptions,
    method: Method,
}

enum Method {
    Product(Product),
    Depthwise(Depthwise),
    Winograd(Winograd),
}

/// Evaluates `$body` with `$method` as whichever method `$convolution` has.
macro_rules! with_method {
    ($convolution:expr, $method:ident => $body:expr) => {
        match &$convolution.method {
            Method::Product($method) => $body,
            Method::Depthwise($method) => $body,
            // So an architecture that never takes it compiles none of it.
            Method::Winograd($method) if const { AnyKernels::WINOGRAD } => $body,
            Method::Winograd(_) => unreachable!("no instruction set here takes this method"),
        }
    };
}

impl Convolution {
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
        // Every method takes them as `[outputs][width][height][inputs]`, the order of a band.
        let mut weights = zeroed(op, outputs * depth)?;
        let strides = [depth, 1, inputs, height * inputs].map(|stride| stride as isize);
        strided::copy(
            cx,
            op,
            w.source(),
            &mut ViewMut::strided(&mut weights, 0, &shape, &strides)?,
        )?;
        let zero_points = gemm::weight_zeros(op, zero_points, outputs)?;

        let (zeros, each) = (zero_points.as_deref(), outputs / groups);
        let method = match () {
            // With a unit of filters to a channel, broadcasting it is cheaper than repeating it.
            () if inputs == 1 && each < LANES => Method::Depthwise(Depthwise::new(
                cx,
                op,
                &weights,
                ([height, width], each),
                zeros,
            )?),
            () if const { AnyKernels::WINOGRAD }
                && zeros.is_none()
                && Winograd::suits(cx, &weights, shape, &options) =>
            {
                Method::Winograd(Winograd::new(cx, op, &weights, inputs)?)
            }
            () => Method::Product(Product::new(
                cx,
                op,
                &weights,
                [groups, each, height * width, inputs],
                zeros,
            )?),
        };
        Ok(Self {
            shape,
            options,
            method,
        })
    }

    /// The memory that the packed weights take.
    pub(crate) fn bytes(&self) -> usize {
        with_method!(self, method => method.bytes())
    }

    /// Adds the names of the method, and of the paths within it.
    pub(crate) fn describe(&self, names: &mut Vec<&'static str>) {
        with_method!(self, method => method.describe(names));
    }

    /// The weights again, row-major, if they had no zero points.
    pub(crate) fn unpack(&self, op: &'static str) -> Result<Vec<i8>> {
        let [_, inputs, height, width] = self.shape;
        let stored = with_method!(self, method => method.unpack(op))?;
        let mut weights = reserved(op, stored.len())?;
        for filter in stored.chunks(inputs * height * width) {
            for (input, y) in (0..inputs).flat_map(|input| (0..height).map(move |y| (input, y))) {
                weights.extend((0..width).map(|x| filter[(x * height + y) * inputs + input]));
            }
        }
        Ok(weights)
    }

    /// Convolves `x`, shaped `[n, c, h, w]`. A new output is channels-last.
    pub(crate) fn run(
        &self,
        cx: &Context,
        op: &'static str,
        x: Activations,
        stages: Stages,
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
        let fill = &mut |epilogue: &Epilogue| {
            let pixels = shape[2] * shape[3];
            images.for_each(cx, |numbers, nhwc| {
                let job = Job {
                    nhwc,
                    slides,
                    epilogue,
                    rows: numbers.start * pixels..numbers.end * pixels,
                };
                // SAFETY: the job is as `Job` says, and the jobs run one after another.
                with_method!(self, method => unsafe { method.run(cx, op, &job) })
            })
        };
        // SAFETY: the jobs' rows make up the output's.
        unsafe { Epilogue::write(op, stages, out, (&shape, Order::ChannelsLast, 1), fill) }
    }
}
