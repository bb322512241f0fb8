//! The blocks that stay in u8, and the value that they pass: floats or codes.
//!
//! In calibration, the block that takes a value shows it to the block that made it. A block thus
//! gets output parameters only where another can take codes, and gives floats otherwise.

use std::sync::Arc;

use super::kernel::Kernel;
use super::layer::{Layer, State};
use super::spec::OP;
use super::watch::Watch;
use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::conv::window::Pool2dOptions;
use crate::error::{Error, Result, bail};
use crate::layers::{AnyLayer, FloatsOrCodes};
use crate::layout::Layout;
use crate::ops::pool::{global_avg_pool2d, max_pool_slides, max_pool2d};
use crate::ops::quantize::dequantize;
use crate::ops::quantized_add::quantized_add;
use crate::quantized::Quantized;
use crate::to_vec::to_vec;
use crate::view::View;

/// Runs on one operand or two.
pub type Work<'a, T> = &'a dyn Fn(&Context, &[FloatsOrCodes]) -> Result<Array<T>>;

/// A framework's batches of images.
pub trait Images: Sized {
    /// A tensor of floats.
    type Floats: Clone;
    /// A tensor of u8.
    type Codes: Clone;
    /// The framework's error.
    type Error: From<Error>;

    /// The floats that `work` makes of `operands`.
    fn floats(
        op: &'static str,
        operands: &[&Data<Self>],
        work: Work<f32>,
    ) -> Outcome<Self::Floats, Self>;

    /// The codes that `work` makes of `operands`.
    fn codes(
        op: &'static str,
        operands: &[&Data<Self>],
        work: Work<u8>,
    ) -> Outcome<Self::Codes, Self>;

    /// Lends `x` to `read`, as f32.
    fn read<R>(
        x: &Self::Floats,
        read: impl FnMut(&Context, &View<f32>) -> Result<R>,
    ) -> Outcome<R, Self>;

    /// The shape of `x`.
    fn shape(x: &Self::Floats) -> Vec<usize>;

    /// The framework's own `activation(a + b)`, with broadcasting.
    fn add(a: Self::Floats, b: Self::Floats, activation: Activation)
    -> Outcome<Self::Floats, Self>;

    /// The framework's own max pooling.
    fn max_pool(x: Self::Floats, options: Pool2dOptions) -> Outcome<Self::Floats, Self>;

    /// The framework's own mean of each channel, as `[n, c, 1, 1]`.
    fn mean(x: Self::Floats) -> Outcome<Self::Floats, Self>;
}

type Outcome<R, T> = Result<R, <T as Images>::Error>;

/// A batch of images.
pub enum Data<T: Images> {
    /// Their values.
    Floats(T::Floats),
    /// Their codes.
    Codes(Quantized<T::Codes>),
}

/// What one block passes to the next.
pub struct Value<T: Images> {
    /// The images.
    pub data: Data<T>,
    /// Whether a kernel had a part in it. A framework's sums would then spoil its one answer.
    exact: bool,
    /// That of the block that made it, in calibration.
    maker: Option<Arc<Watch>>,
}

impl<T: Images> Clone for Value<T> {
    fn clone(&self) -> Self {
        let data = match &self.data {
            Data::Floats(x) => Data::Floats(x.clone()),
            Data::Codes(x) => Data::Codes(x.clone()),
        };
        Self {
            data,
            exact: self.exact,
            maker: self.maker.clone(),
        }
    }
}

impl<T: Images> Value<T> {
    /// One that comes from outside the blocks.
    pub fn new(data: Data<T>) -> Self {
        let exact = matches!(data, Data::Codes(_));
        Self {
            data,
            exact,
            maker: None,
        }
    }

    /// Its values.
    pub fn to_floats(&self) -> Outcome<T::Floats, T> {
        match &self.data {
            Data::Floats(x) => Ok(x.clone()),
            codes => T::floats("dequantize", &[codes], &|cx, x| {
                dequantize(cx, as_codes(&x[0]))
            }),
        }
    }

    /// Runs the convolution block `layer`. `float` does so on the framework's own layers.
    pub fn convolve<F>(
        &self,
        layer: &Layer<F>,
        float: impl FnOnce(&F, T::Floats) -> Outcome<T::Floats, T>,
    ) -> Outcome<Self, T> {
        layer.call(|state| {
            let Some(Kernel::Conv(conv)) = &state.kernel else {
                let builtin = state
                    .float
                    .as_ref()
                    .expect("a block with no kernel has floats");
                return Ok(Self::new(Data::Floats(float(builtin, self.to_floats()?)?)));
            };
            match (&state.watch, &self.maker, &self.data) {
                (Some(own), None, Data::Floats(x)) => {
                    T::read(x, |_, x| own.seen().input.observe(x))?
                }
                _ => self.show_maker()?,
            }
            let (op, x, named) = ("ConvBlock", &[&self.data], |cause| layer.about(cause));
            let data = match conv.options().output {
                Some(params) => {
                    let codes =
                        T::codes(op, x, &|cx, x| conv.codes(cx, &x[0], None).map_err(named))?;
                    Data::Codes(Quantized::new(codes, params))
                }
                None => Data::Floats(T::floats(op, x, &|cx, x| {
                    conv.floats(cx, &x[0], None).map_err(named)
                })?),
            };
            Ok(Self {
                data,
                exact: true,
                maker: state.watch.clone(),
            })
        })
    }

    /// [`convolve`](Self::convolve), then [`join`](Self::join): one pass if all of it is in u8.
    pub fn convolve_and_join<F>(
        &self,
        layer: &Layer<F>,
        float: impl FnOnce(&F, T::Floats) -> Outcome<T::Floats, T>,
        shortcut: &Self,
        join: &Layer<F>,
    ) -> Outcome<Self, T> {
        let fused = layer.call(|state| {
            let (Some(Kernel::Conv(conv)), Some(Kernel::Join(params)), Data::Codes(_)) =
                (&state.kernel, &join.state().kernel, &shortcut.data)
            else {
                return None;
            };
            let sum = conv
                .options()
                .output
                .map(|_| (*params, join.spec().activation))?;
            let codes = T::codes("ConvBlock", &[&self.data, &shortcut.data], &|cx, x| {
                (conv.joined(cx, &x[0], as_codes(&x[1]), sum)).map_err(|cause| layer.about(cause))
            });
            Some(codes.map(|codes| Self::new(Data::Codes(Quantized::new(codes, sum.0)))))
        });
        fused.unwrap_or_else(|| self.convolve(layer, float)?.join(shortcut, join))
    }

    /// The sum with `other`, by the join `layer`.
    pub fn join<F>(&self, other: &Self, layer: &Layer<F>) -> Outcome<Self, T> {
        let (state, activation) = (layer.state(), layer.spec().activation);
        let State { kernel, watch, .. } = &*state;
        if let (Some(Kernel::Join(params)), Data::Codes(_), Data::Codes(_)) =
            (kernel, &self.data, &other.data)
        {
            let codes = T::codes("Join", &[&self.data, &other.data], &|cx, x| {
                let sum = quantized_add(cx, as_codes(&x[0]), as_codes(&x[1]), *params, activation);
                sum.map(Quantized::into_codes)
                    .map_err(|cause| layer.about(cause))
            })?;
            return Ok(Self::new(Data::Codes(Quantized::new(codes, *params))));
        }
        let (a, b) = (self.to_floats()?, other.to_floats()?);
        // The sum can be codes only if both terms can.
        let makers = self
            .maker
            .as_ref()
            .zip(other.maker.as_ref())
            .filter(|_| watch.is_some());
        if let Some((first, second)) = makers {
            let read = |x| T::read(x, |cx, x| Ok((x.shape().to_vec(), to_vec(cx, OP, x)?)));
            let ((shape, a), (other_shape, b)) = (read(&a)?, read(&b)?);
            if activation == Activation::Relu && shape == other_shape {
                first.observe_term(&a, &b)?;
                second.observe_term(&b, &a)?;
            } else {
                self.show_maker()?;
                other.show_maker()?;
            }
        }
        Ok(Self {
            data: Data::Floats(T::add(a, b, activation)?),
            exact: self.exact || other.exact,
            maker: makers.and(watch.clone()),
        })
    }

    /// The largest value in each window.
    pub fn max_pool(&self, options: Pool2dOptions) -> Outcome<Self, T> {
        self.show_maker()?;
        let data = match &self.data {
            Data::Floats(x) => {
                max_pool_slides(&T::shape(x), options)?;
                Data::Floats(T::max_pool(x.clone(), options)?)
            }
            Data::Codes(x) => {
                let codes = T::codes("max_pool2d", &[&self.data], &|cx, x| {
                    max_pool2d(cx, as_codes(&x[0]), options).map(Quantized::into_codes)
                })?;
                Data::Codes(Quantized::new(codes, *x.params()))
            }
        };
        Ok(Self {
            data,
            exact: self.exact,
            maker: self.maker.clone(),
        })
    }

    /// The mean of each channel, as `[n, c, 1, 1]`.
    pub fn global_avg_pool(&self) -> Outcome<T::Floats, T> {
        self.show_maker()?;
        match &self.data {
            Data::Floats(x) if !self.exact => T::mean(x.clone()),
            data => T::floats("global_avg_pool2d", &[data], &|cx, x| match &x[0] {
                FloatsOrCodes::Codes(x) => global_avg_pool2d(cx, x),
                FloatsOrCodes::Floats(x) => channel_means(cx, x),
            }),
        }
    }

    fn show_maker(&self) -> Outcome<(), T> {
        match (&self.maker, &self.data) {
            (Some(maker), Data::Floats(x)) => T::read(x, |_, x| maker.seen().output.observe(x)),
            _ => Ok(()),
        }
    }
}

fn as_codes<'a>(x: &'a FloatsOrCodes) -> &'a Quantized<View<'a, u8>> {
    match x {
        FloatsOrCodes::Codes(x) => x,
        FloatsOrCodes::Floats(_) => unreachable!("the caller has looked"),
    }
}

/// Summed in order, in f64.
fn channel_means(cx: &Context, x: &View<f32>) -> Result<Array<f32>> {
    let op = "global_avg_pool2d";
    let &[n, c, h @ (1..), w @ (1..)] = x.shape() else {
        bail!(
            Shape,
            op,
            "x has shape {:?}, not [n, c, h, w] with pixels",
            x.shape()
        );
    };
    let mean = |plane: &[f32]| plane.iter().copied().map(f64::from).sum::<f64>() / (h * w) as f64;
    let means = Vec::from_iter(
        to_vec(cx, op, x)?
            .chunks(h * w)
            .map(|plane| mean(plane) as f32),
    );
    let layout = Layout::covering(op, means.len(), &[n, c, 1, 1])?;
    Ok(Array::from_parts(means, layout))
}
