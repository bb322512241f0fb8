//! Pooling and upsampling of feature maps.
//!
//! In a quantized model, means of floats are summed here, in order and in f64. A framework's sums would
//! differ between CPUs.

use std::ops::Range;

use quantlane::{
    Array, Context, Error, Input, Output, Pool2dOptions, Quantized, Result, View, avg_pool2d,
    global_avg_pool2d, max_pool2d, upsample_nearest2d,
};

use crate::backend::{Data, Images, Outcome, Work};
use crate::error::{bail, reserved};
use crate::nn::feature_map::FeatureMap;
use crate::run::{as_codes, as_floats};

/// For the rows and then the columns: each window's pixels, and what a mean divides by for them.
type Windows = [Vec<(Range<usize>, usize)>; 2];

impl<B: Images> FeatureMap<B> {
    /// The largest value in each window.
    pub fn max_pool(&self, options: Pool2dOptions) -> Outcome<Self, B> {
        let op = "max_pool2d";
        self.resample(
            op,
            |cx, x| max_pool2d(cx, x, options),
            |x| B::max_pool(x.clone(), floored(op, options, &B::shape(x))?.0),
        )
    }

    /// The mean of each window.
    pub fn avg_pool(&self, options: Pool2dOptions) -> Outcome<Self, B> {
        let (op, [height, width]) = ("avg_pool2d", options.kernel);
        if self.codes().is_some() && height.saturating_mul(width) > Pool2dOptions::MAX_AVERAGED {
            let (data, trace) = (Data::Floats(self.floats()?), self.trace.clone());
            return Self { data, trace }.avg_pool(options);
        }
        self.resample(
            op,
            |cx, x| avg_pool2d(cx, x, options),
            |x| {
                let (floored, windows @ [rows, columns]) = &floored(op, options, &B::shape(x))?;
                if self.trace.exact {
                    let work: Work =
                        &|cx, x| window_means(cx, as_floats(&x[0]), windows).map(Output::Floats);
                    return self.apply(op, None, work).map(Data::into_floats);
                }
                let mut factors = reserved(op, rows.len().saturating_mul(columns.len()))?;
                for &(_, down) in rows {
                    factors.extend(columns.iter().map(|&(_, across)| {
                        (height as f32 / down as f32) * (width as f32 / across as f32)
                    }));
                }
                B::avg_pool(x.clone(), *floored, factors)
            },
        )
    }

    /// The nearest pixel for each of `[height, width]`.
    pub fn upsample(&self, size: [usize; 2]) -> Outcome<Self, B> {
        let op = "upsample_nearest2d";
        self.resample(
            op,
            |cx, x| upsample_nearest2d(cx, x, size),
            |x| {
                let (_, old) = floored(op, Pool2dOptions::new([1, 1]), &B::shape(x))?;
                let mut places = [reserved(op, size[0])?, reserved(op, size[1])?];
                for (axis, places) in places.iter_mut().enumerate() {
                    let (old, new) = (old[axis].len() as u128, size[axis] as u128);
                    places.extend((0..new).map(|i| (i * old / new) as u32));
                }
                B::select(x.clone(), places)
            },
        )
    }

    /// The mean of each channel, as `[n, c, 1, 1]`.
    pub fn global_avg_pool(&self) -> Outcome<B::Floats, B> {
        self.ask_for_codes();
        let work: Work = &|cx, x| match &x[0] {
            Input::Codes(x) => global_avg_pool2d(cx, x).map(Output::Floats),
            Input::Floats(x) => channel_means(cx, x).map(Output::Floats),
        };
        self.timed(|| {
            self.in_model_type(match &self.data {
                Data::Floats(x) if !self.trace.exact => B::mean(x.clone())?,
                _ => self.apply("global_avg_pool2d", None, work)?.into_floats(),
            })
        })
    }

    /// A step that keeps the range of its values, and so the parameters of its codes.
    fn resample(
        &self,
        op: &'static str,
        codes: impl Fn(&Context, &Quantized<View<u8>>) -> Result<Quantized<Array<u8>>>,
        floats: impl FnOnce(&B::Floats) -> Outcome<B::Floats, B>,
    ) -> Outcome<Self, B> {
        self.ask_for_codes();
        let data = self.timed(|| match &self.data {
            Data::Floats(x) => floats(x).map(Data::Floats),
            Data::Codes(_) => self.apply(op, None, &|cx, x| {
                codes(cx, as_codes(&x[0])).map(Output::Codes)
            }),
        })?;
        let trace = self.trace.clone();
        Ok(Self { data, trace })
    }
}

/// The windows of `options` on images of `shape`, and options that have those with no ceil mode.
fn floored(
    op: &'static str,
    mut options: Pool2dOptions,
    shape: &[usize],
) -> Result<(Pool2dOptions, Windows)> {
    let windows = options
        .windows(shape)
        .map_err(|cause| Error::new(cause.kind(), op, cause))?;
    for (axis, windows) in windows.iter().enumerate() {
        let reach = (windows.len() - 1) * options.stride[axis] + options.kernel[axis];
        let overhang = reach.saturating_sub(options.padding[axis] + shape[axis + 2]);
        options.padding[axis + 2] = options.padding[axis + 2].max(overhang);
    }
    options.ceil_mode = false;
    Ok((options, windows))
}

fn channel_means(cx: &Context, x: &View<f32>) -> Result<Array<f32>> {
    let &[_, _, height @ (1..), width @ (1..)] = x.shape() else {
        bail!(
            Shape,
            "global_avg_pool2d",
            "x has shape {:?}, not [n, c, h, w] with pixels",
            x.shape()
        );
    };
    window_means(cx, x, &[vec![(0..height, height)], vec![(0..width, width)]])
}

fn window_means(cx: &Context, x: &View<f32>, [rows, columns]: &Windows) -> Result<Array<f32>> {
    let (old, width) = (x.shape(), x.shape()[3]);
    let shape = [old[0], old[1], rows.len(), columns.len()];
    let mut means = reserved(
        "avg_pool2d",
        shape.into_iter().fold(1, usize::saturating_mul),
    )?;
    for plane in x.to_vec(cx)?.chunks(old[2] * width) {
        for (down, height) in rows {
            means.extend(columns.iter().map(|(across, len)| {
                let window = down
                    .clone()
                    .flat_map(|row| &plane[row * width..][across.clone()]);
                (window.copied().map(f64::from).sum::<f64>() / (height * len) as f64) as f32
            }));
        }
    }
    Array::new(means, &shape)
}
