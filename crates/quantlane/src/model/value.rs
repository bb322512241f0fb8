//! What the blocks pass to each other: floats or codes, and the steps on it that are no layer's.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::meter::Meter;
use super::pooling::{channel_means, window_means};
use super::tensors::{Data, FloatType, Images, Outcome};
use super::watch::{Watch, lock};
use crate::array::Array;
use crate::buffer::reserved;
use crate::context::Context;
use crate::conv::window::Pool2dOptions;
use crate::error::Result;
use crate::layers::FloatsOrCodes;
use crate::ops::pool::{MAX_WINDOW, avg_pool2d, global_avg_pool2d, max_pool2d};
use crate::ops::quantize::dequantize;
use crate::ops::upsample::{nearest, upsample_nearest2d};
use crate::quantized::Quantized;
use crate::view::View;

/// What one block passes to the next.
pub struct Value<T: Images> {
    /// The images. Floats from a kernel are f32, whatever the model's type.
    pub data: Data<T>,
    pub(super) trace: Trace,
}

/// Where a value came from.
#[derive(Clone, Default)]
pub(super) struct Trace {
    /// The type that it has in the float model. Codes from outside the blocks have none.
    pub(super) dtype: Option<FloatType>,
    /// Whether a kernel had a part in it. A framework's sums would then spoil its one answer.
    pub(super) exact: bool,
    /// In calibration, that of the layer which made it, if that layer can give codes.
    pub(super) maker: Option<Arc<Watch>>,
    /// In calibration, whether it comes of a dummy sample.
    pub(super) flat: bool,
    /// In a report, that of the layer which made it. Pooling counts towards that layer's time.
    pub(super) meter: Option<Arc<Mutex<Meter>>>,
}

impl<T: Images> Clone for Value<T> {
    fn clone(&self) -> Self {
        Self {
            data: self.data.clone(),
            trace: self.trace.clone(),
        }
    }
}

impl<T: Images> Value<T> {
    /// One that comes from outside the blocks.
    pub fn new(data: Data<T>) -> Self {
        let trace = match &data {
            Data::Floats(x) => Trace {
                dtype: Some(T::dtype(x)),
                ..Trace::default()
            },
            Data::Codes(_) => Trace {
                exact: true,
                ..Trace::default()
            },
        };
        Self { data, trace }
    }

    /// Its values, of the type that they have in the float model.
    pub fn to_floats(&self) -> Outcome<T::Floats, T> {
        self.timed(|| self.in_model_type(self.floats()?))
    }

    /// Its values, with no rounding to that type.
    pub(super) fn floats(&self) -> Outcome<T::Floats, T> {
        match &self.data {
            Data::Floats(x) => Ok(x.clone()),
            codes => T::floats("dequantize", &[codes], &|cx, x| {
                dequantize(cx, as_codes(&x[0]))
            }),
        }
    }

    fn in_model_type(&self, x: T::Floats) -> Outcome<T::Floats, T> {
        match self.trace.dtype {
            Some(dtype) if dtype != T::dtype(&x) => T::cast(x, dtype),
            _ => Ok(x),
        }
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        match &self.data {
            Data::Floats(x) => T::shape(x),
            Data::Codes(x) => T::codes_shape(x.codes()),
        }
    }

    pub(super) fn codes(&self) -> Option<&Quantized<T::Codes>> {
        match &self.data {
            Data::Floats(_) => None,
            Data::Codes(x) => Some(x),
        }
    }

    /// The largest value in each window.
    pub fn max_pool(&self, options: Pool2dOptions) -> Outcome<Self, T> {
        let op = "max_pool2d";
        self.resample(
            op,
            |cx, x| max_pool2d(cx, x, options),
            |x| T::max_pool(x.clone(), options.floored(op, &T::shape(x))?.0),
        )
    }

    /// The mean of each window.
    pub fn avg_pool(&self, options: Pool2dOptions) -> Outcome<Self, T> {
        let op = "avg_pool2d";
        if self.codes().is_some()
            && options.kernel[0].saturating_mul(options.kernel[1]) > MAX_WINDOW
        {
            let (data, trace) = (Data::Floats(self.floats()?), self.trace.clone());
            return Self { data, trace }.avg_pool(options);
        }
        self.resample(
            op,
            |cx, x| avg_pool2d(cx, x, options),
            |x| {
                if self.trace.exact {
                    return T::floats(op, &[&self.data], &|cx, x| {
                        window_means(cx, as_floats(&x[0]), options)
                    });
                }
                let (floored, slides) = options.floored(op, &T::shape(x))?;
                let mut factors = reserved(op, slides[0].output.saturating_mul(slides[1].output))?;
                let factor = |axis: usize, i| {
                    options.kernel[axis] as f32 / options.counted(slides, axis, i) as f32
                };
                for y in 0..slides[0].output {
                    factors.extend((0..slides[1].output).map(|x| factor(0, y) * factor(1, x)));
                }
                T::avg_pool(x.clone(), floored, factors)
            },
        )
    }

    /// The nearest pixel for each of `[height, width]`.
    pub fn upsample(&self, size: [usize; 2]) -> Outcome<Self, T> {
        let op = "upsample_nearest2d";
        self.resample(
            op,
            |cx, x| upsample_nearest2d(cx, x, size),
            |x| {
                let (_, slides) = Pool2dOptions::new([1, 1]).floored(op, &T::shape(x))?;
                let mut places = [reserved(op, size[0])?, reserved(op, size[1])?];
                for (axis, places) in places.iter_mut().enumerate() {
                    places.extend(
                        (0..size[axis]).map(|i| nearest(i, slides[axis].input, size[axis]) as u32),
                    );
                }
                T::select(x.clone(), places)
            },
        )
    }

    /// A step that keeps the range of its values, and so the parameters of its codes.
    fn resample(
        &self,
        op: &'static str,
        codes: impl Fn(&Context, &Quantized<View<u8>>) -> Result<Quantized<Array<u8>>>,
        floats: impl FnOnce(&T::Floats) -> Outcome<T::Floats, T>,
    ) -> Outcome<Self, T> {
        self.ask_for_codes();
        let data = self.timed(|| match &self.data {
            Data::Floats(x) => floats(x).map(Data::Floats),
            Data::Codes(x) => {
                let y = T::codes(op, &[&self.data], &|cx, x| {
                    codes(cx, as_codes(&x[0])).map(Quantized::into_codes)
                })?;
                Ok(Data::Codes(Quantized::new(y, *x.params())))
            }
        })?;
        let trace = self.trace.clone();
        Ok(Self { data, trace })
    }

    /// The mean of each channel, as `[n, c, 1, 1]`.
    pub fn global_avg_pool(&self) -> Outcome<T::Floats, T> {
        self.ask_for_codes();
        self.timed(|| {
            self.in_model_type(match &self.data {
                Data::Floats(x) if !self.trace.exact => T::mean(x.clone())?,
                data => T::floats("global_avg_pool2d", &[data], &|cx, x| match &x[0] {
                    FloatsOrCodes::Codes(x) => global_avg_pool2d(cx, x),
                    FloatsOrCodes::Floats(x) => channel_means(cx, x),
                })?,
            })
        })
    }

    /// In calibration, whether it can be codes once the model is quantized.
    pub(super) fn can_be_codes(&self) -> bool {
        self.trace.maker.is_some() || self.codes().is_some()
    }

    /// In calibration, tells the layer that made it that a reader would rather have codes.
    pub(super) fn ask_for_codes(&self) {
        if let Some(maker) = &self.trace.maker {
            maker.seen().gives_codes = true;
        }
    }

    fn timed<R>(&self, step: impl FnOnce() -> R) -> R {
        let Some(meter) = &self.trace.meter else {
            return step();
        };
        let (start, result) = (Instant::now(), step());
        lock(meter).time += start.elapsed();
        result
    }
}

pub(super) fn as_codes<'a>(x: &'a FloatsOrCodes) -> &'a Quantized<View<'a, u8>> {
    match x {
        FloatsOrCodes::Codes(x) => x,
        FloatsOrCodes::Floats(_) => unreachable!("the caller has looked"),
    }
}

fn as_floats<'a>(x: &'a FloatsOrCodes) -> &'a View<'a, f32> {
    match x {
        FloatsOrCodes::Floats(x) => x,
        FloatsOrCodes::Codes(_) => unreachable!("the caller has looked"),
    }
}
