//! The blocks that stay in u8, and the value that they pass: floats or codes.
//!
//! In calibration, the block that takes a value shows it to the block that made it. A block thus
//! gets output parameters only where another can take codes, and gives floats otherwise.

use std::sync::Arc;

use super::kernel::Kernel;
use super::layer::{Layer, State};
use super::pooling::{channel_means, window_means};
use super::spec::OP;
use super::watch::Watch;
use crate::activation::Activation;
use crate::array::Array;
use crate::buffer::reserved;
use crate::context::Context;
use crate::conv::window::Pool2dOptions;
use crate::error::{Error, Result, bail};
use crate::layers::{AnyLayer, FloatsOrCodes};
use crate::ops::pool::{avg_pool2d, global_avg_pool2d, max_pool2d};
use crate::ops::quantize::dequantize;
use crate::ops::quantized_add::quantized_add;
use crate::ops::quantized_mul::quantized_mul;
use crate::ops::upsample::{nearest, upsample_nearest2d};
use crate::quantized::{QParams, Quantized};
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

    /// The framework's own `a * b`, with broadcasting.
    fn multiply(a: Self::Floats, b: Self::Floats) -> Outcome<Self::Floats, Self>;

    /// The framework's own join along the channels.
    fn cat(parts: Vec<Self::Floats>) -> Outcome<Self::Floats, Self>;

    /// [`quantized_cat`](crate::quantized_cat) along the channels.
    fn cat_codes(parts: &[&Quantized<Self::Codes>], output: QParams) -> Outcome<Self::Codes, Self>;

    /// The framework's own choice of these rows and columns.
    fn select(x: Self::Floats, places: [Vec<u32>; 2]) -> Outcome<Self::Floats, Self>;

    /// The framework's own mean of whole windows, with zeros for padding and no ceil mode, times the
    /// row-major `factors` of its pixels.
    fn avg_pool(
        x: Self::Floats,
        options: Pool2dOptions,
        factors: Vec<f32>,
    ) -> Outcome<Self::Floats, Self>;

    /// The framework's own max pooling. The options have no ceil mode.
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
        let watch = watch
            .clone()
            .filter(|_| self.can_be_codes() && other.can_be_codes());
        if watch.is_some() && activation == Activation::Relu && T::shape(&a) == T::shape(&b) {
            let read = |x| T::read(x, |cx, x| to_vec(cx, OP, x));
            let (a, b) = (read(&a)?, read(&b)?);
            for (maker, term, rest) in [(&self.maker, &a, &b), (&other.maker, &b, &a)] {
                maker
                    .as_ref()
                    .map_or(Ok(()), |maker| maker.observe_term(term, rest))?;
            }
        } else if watch.is_some() {
            self.show_maker()?;
            other.show_maker()?;
        }
        Ok(Self {
            data: Data::Floats(T::add(a, b, activation)?),
            exact: self.exact || other.exact,
            maker: watch,
        })
    }

    /// The product with `other`, by the join `layer`.
    pub fn multiply<F>(&self, other: &Self, layer: &Layer<F>) -> Outcome<Self, T> {
        let codes = |_: &[&Quantized<T::Codes>], output| {
            T::codes("Join", &[&self.data, &other.data], &|cx, x| {
                let product = quantized_mul(cx, as_codes(&x[0]), as_codes(&x[1]), output);
                product
                    .map(Quantized::into_codes)
                    .map_err(|cause| layer.about(cause))
            })
        };
        Self::merge(&[self, other], layer, codes, |parts| {
            T::multiply(parts[0].clone(), parts[1].clone())
        })
    }

    /// The channels of `parts` side by side, by the join `layer`.
    pub fn cat<F>(parts: &[&Self], layer: &Layer<F>) -> Outcome<Self, T> {
        Self::merge(parts, layer, T::cat_codes, T::cat)
    }

    fn merge<F>(
        parts: &[&Self],
        layer: &Layer<F>,
        codes: impl FnOnce(&[&Quantized<T::Codes>], QParams) -> Outcome<T::Codes, T>,
        floats: impl FnOnce(Vec<T::Floats>) -> Outcome<T::Floats, T>,
    ) -> Outcome<Self, T> {
        check_merge(parts.len(), layer.spec().activation).map_err(|cause| layer.about(cause))?;
        let state = layer.state();
        let all = parts.iter().map(|part| match &part.data {
            Data::Codes(x) => Some(x),
            Data::Floats(_) => None,
        });
        if let (Some(Kernel::Join(params)), Some(all)) =
            (&state.kernel, all.collect::<Option<Vec<_>>>())
        {
            return Ok(Self::new(Data::Codes(Quantized::new(
                codes(&all, *params)?,
                *params,
            ))));
        }
        let maker = state
            .watch
            .clone()
            .filter(|_| parts.iter().all(|part| part.can_be_codes()));
        if maker.is_some() {
            parts.iter().try_for_each(|part| part.show_maker())?;
        }
        let values = parts
            .iter()
            .map(|part| part.to_floats())
            .collect::<Outcome<_, T>>()?;
        Ok(Self {
            data: Data::Floats(floats(values)?),
            exact: parts.iter().any(|part| part.exact),
            maker,
        })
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
        self.resample(
            op,
            |cx, x| avg_pool2d(cx, x, options),
            |x| {
                if self.exact {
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
        self.show_maker()?;
        let data = match &self.data {
            Data::Floats(x) => Data::Floats(floats(x)?),
            Data::Codes(x) => {
                let y = T::codes(op, &[&self.data], &|cx, x| {
                    codes(cx, as_codes(&x[0])).map(Quantized::into_codes)
                })?;
                Data::Codes(Quantized::new(y, *x.params()))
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

    /// In calibration, whether it will be codes once the model is quantized.
    fn can_be_codes(&self) -> bool {
        self.maker.is_some() || matches!(self.data, Data::Codes(_))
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

fn as_floats<'a>(x: &'a FloatsOrCodes) -> &'a View<'a, f32> {
    match x {
        FloatsOrCodes::Floats(x) => x,
        FloatsOrCodes::Codes(_) => unreachable!("the caller has looked"),
    }
}

fn check_merge(parts: usize, activation: Activation) -> Result<()> {
    if parts == 0 {
        bail!(Shape, "Join", "there are no parts");
    }
    if activation != Activation::None {
        bail!(
            Argument,
            "Join",
            "it has the activation {activation:?}, which only a sum can have"
        );
    }
    Ok(())
}
