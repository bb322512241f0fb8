//! ReLU and leaky ReLU.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, mask16x16, u16x16};
use half::{bf16, f16};

use crate::array::Array;
use crate::context::Context;
use crate::convert::unpair;
use crate::element::{Code, DType, Element, Float, Signed};
use crate::error::{Result, bail};
use crate::layout::Order;
use crate::quantized::{Granularity, Quantization, Quantized};
use crate::simd::{
    BLOCK, Block, Byte, Codes, Elementwise, Half, Level, Routine, four, hot_loop, load, store,
};
use crate::strided::Io;
use crate::strided::small::{Filled, Runs};
use crate::view::{View, ViewMut};

/// `x < 0 ? 0 : x`. NaN stays NaN, and `-0` stays `-0`.
///
/// ```
/// let cx = quantlane::Context::new()?;
/// let y = quantlane::relu(&cx, &(&[-2.0f32, 3.0]).into())?;
/// assert_eq!(y.into_vec(), [0.0, 3.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn relu<T: Signed>(cx: &Context, x: &View<T>) -> Result<Array<T>> {
    Array::collect(|out| rectify(cx, "relu", Io::Apart(x.source(), out), 0.0))
}

/// [`relu`], into `out`.
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if `out` is not shaped like `x`.
pub fn relu_into<T: Signed>(cx: &Context, x: &View<T>, out: &mut ViewMut<T>) -> Result<()> {
    rectify(cx, "relu", Io::Apart(x.source(), out), 0.0)
}

/// [`relu`], in place.
///
/// # Errors
/// None: the `Result` matches the other forms.
pub fn relu_inplace<T: Signed>(cx: &Context, x: &mut ViewMut<T>) -> Result<()> {
    rectify(cx, "relu", Io::InPlace(x.sink()), 0.0)
}

/// `x < 0 ? x * slope : x`, for any finite slope. Slope 0 gives [`relu`], even at `-inf`.
///
/// Types other than f64 round the slope to f32, multiply in f32 and round once.
///
/// ```
/// let cx = quantlane::Context::new()?;
/// let y = quantlane::leaky_relu(&cx, &(&[-2.0f32, 3.0]).into(), 0.25)?;
/// assert_eq!(y.into_vec(), [-0.5, 3.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Argument`](crate::ErrorKind::Argument) if the rounded slope is not finite, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn leaky_relu<T: Float>(cx: &Context, x: &View<T>, slope: f64) -> Result<Array<T>> {
    Array::collect(|out| rectify(cx, "leaky_relu", Io::Apart(x.source(), out), slope))
}

/// [`leaky_relu`], into `out`.
///
/// # Errors
/// As [`leaky_relu`], and [`Shape`](crate::ErrorKind::Shape) if `out` is not shaped like `x`.
pub fn leaky_relu_into<T: Float>(
    cx: &Context,
    x: &View<T>,
    slope: f64,
    out: &mut ViewMut<T>,
) -> Result<()> {
    rectify(cx, "leaky_relu", Io::Apart(x.source(), out), slope)
}

/// [`leaky_relu`], in place.
///
/// # Errors
/// [`Argument`](crate::ErrorKind::Argument) if the rounded slope is not finite.
pub fn leaky_relu_inplace<T: Float>(cx: &Context, x: &mut ViewMut<T>, slope: f64) -> Result<()> {
    rectify(cx, "leaky_relu", Io::InPlace(x.sink()), slope)
}

/// [`relu`] of quantized values: raises each code to at least its zero point.
///
/// ```
/// use quantlane::{Context, QParams, Quantized, View};
///
/// let x = Quantized::new(View::from(&[3u8, 12]), QParams::u8(0.5, 10)?);
/// let y = quantlane::quantized_relu(&Context::new()?, &x)?;
/// assert_eq!(y.into_codes().into_vec(), [10, 12]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) if the parameters are for another code type,
/// [`Shape`](crate::ErrorKind::Shape) if per-axis ones do not fit `x`, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn quantized_relu<T: Code, P: Quantization>(
    cx: &Context,
    x: &Quantized<View<T>, P>,
) -> Result<Quantized<Array<T>, P>> {
    let params = x.params.granularity();
    let codes = Array::collect(|out| floor(cx, Io::Apart(x.codes.source(), out), params))?;
    Ok(Quantized::new(codes, x.params.clone()))
}

/// [`quantized_relu`], with the codes going into `out`.
///
/// # Errors
/// As [`quantized_relu`], and [`Shape`](crate::ErrorKind::Shape) if `out` is not shaped like `x`.
pub fn quantized_relu_into<T: Code, P: Quantization>(
    cx: &Context,
    x: &Quantized<View<T>, P>,
    out: &mut ViewMut<T>,
) -> Result<()> {
    floor(cx, Io::Apart(x.codes.source(), out), x.params.granularity())
}

/// [`quantized_relu`], in place.
///
/// # Errors
/// As [`quantized_relu`].
pub fn quantized_relu_inplace<T: Code, P: Quantization>(
    cx: &Context,
    x: &mut Quantized<ViewMut<T>, P>,
) -> Result<()> {
    floor(cx, Io::InPlace(x.codes.sink()), x.params.granularity())
}

/// [`relu`], or [`leaky_relu`] of floats, if `x` is small and the call would succeed.
#[inline]
pub fn rectify_small<T: Signed>(x: &[T], slope: f64) -> Option<Vec<T>> {
    fn fill(level: Level, runs: Runs, slope: f64) -> Option<Filled> {
        with_rectifier!(runs.dtype(), slope, kernel => Some(runs.map(level, kernel)), None)
    }
    Runs::collect(x, fill, Context::new().ok()?.level(), slope)
}

fn rectify(cx: &Context, op: &'static str, io: Io, slope: f64) -> Result<()> {
    with_rectifier!(io.dtype(), slope, kernel => io.map(cx, op, Order::RowMajor, kernel), bail!(
        Argument,
        op,
        "slope {slope:?} is not finite in the type of x"
    ))
}

/// Evaluates `$body` with the `$kernel` for a type and a slope, or `$refusal` if there is none.
macro_rules! with_rectifier {
    ($dtype:expr, $slope:ident, $kernel:ident => $body:expr, $refusal:expr) => {{
        let dtype = $dtype;
        let rounded = if dtype == DType::F64 {
            $slope
        } else {
            f64::from($slope as f32)
        };
        macro_rules! run {
            ($value:expr) => {{
                let $kernel = $value;
                $body
            }};
        }
        // Slope 0 has kernels of its own: multiplying would give -0, and NaN for -inf.
        match (dtype, rounded == 0.0) {
            _ if !rounded.is_finite() => $refusal,
            (DType::I8, _) => run!(Relu::<i8>(PhantomData)),
            (DType::I16, _) => run!(Relu::<i16>(PhantomData)),
            (DType::I32, _) => run!(Relu::<i32>(PhantomData)),
            (DType::F16, true) => run!(Relu::<f16>(PhantomData)),
            (DType::Bf16, true) => run!(Relu::<bf16>(PhantomData)),
            (DType::F32, true) => run!(Relu::<f32>(PhantomData)),
            (DType::F64, true) => run!(Relu::<f64>(PhantomData)),
            (DType::F16, false) => run!(LeakyHalf::<f16>($slope as f32, PhantomData)),
            (DType::Bf16, false) => run!(LeakyHalf::<bf16>($slope as f32, PhantomData)),
            (DType::F32, false) => run!(Leaky($slope as f32)),
            (DType::F64, false) => run!(Leaky($slope)),
            _ => unreachable!("{dtype:?} is not `Signed`"),
        }
    }};
}
use with_rectifier;

fn floor(cx: &Context, io: Io, params: Granularity) -> Result<()> {
    fn run<T: Byte>(cx: &Context, io: Io, params: Granularity) -> Result<()> {
        let order = Order::following(&io.layout().shape, &[io.layout()]);
        match params {
            Granularity::Tensor(params) => io.map(
                cx,
                "relu",
                order,
                Floor::<T>(params.zero_point(), PhantomData),
            ),
            Granularity::Axis(params) => {
                let pairs = params.pairs("relu", &io.layout().shape)?;
                io.zip(
                    cx,
                    "relu",
                    order,
                    pairs.source(),
                    AxisFloor::<T>(PhantomData),
                )
            }
        }
    }
    params.code_type().check("relu", "x", io.dtype())?;
    match io.dtype() {
        DType::U8 => run::<u8>(cx, io, params),
        _ => run::<i8>(cx, io, params),
    }
}

#[derive(Clone, Copy)]
struct Relu<T>(PhantomData<T>);

#[derive(Clone, Copy)]
struct Leaky<T>(T);

/// A kernel that maps each `$vector` of a block of `$type`, which it sees as `$x`.
macro_rules! lanewise {
    ($kernel:ident<$type:ty>, $vector:ty, |$self:ident, $simd:ident, $x:ident| $body:expr $(, $routine:expr)?) => {
        impl Elementwise for $kernel<$type> {
            type A = $type;
            type B = ();
            type Out = $type;

            #[inline(always)]
            fn apply<S: Simd>($self, $simd: S, x: &Block<$type>, _: &Block<()>) -> Block<$type> {
                hot_loop!(concat!(stringify!($kernel), " ", stringify!($type)));
                let mut out = *x;
                let lanes = bytemuck::cast_slice_mut(&mut out);
                for i in 0..BLOCK / <$vector>::LEN {
                    let $x: $vector = load($simd, lanes, i);
                    store($body, lanes, i);
                }
                out
            }

            $(#[inline(always)]
            fn routine($self) -> Option<Routine> {
                Some($routine)
            })?
        }
    };
}

lanewise!(
    Relu<i8>,
    S::i8s,
    |self, simd, x| x.max(0),
    Routine::Floor(DType::I8, 0)
);
lanewise!(
    Relu<i16>,
    S::i16s,
    |self, simd, x| x.max(0),
    Routine::Floor(DType::I16, 0)
);
lanewise!(
    Relu<i32>,
    S::i32s,
    |self, simd, x| x.max(0),
    Routine::Floor(DType::I32, 0)
);
// Not `max`, which treats NaN and -0 differently on each instruction set.
lanewise!(
    Relu<f32>,
    S::f32s,
    |self, simd, x| x.simd_lt(0.0).select(S::f32s::splat(simd, 0.0), x),
    Routine::Relu
);
lanewise!(Relu<f64>, S::f64s, |self, simd, x| x
    .simd_lt(0.0)
    .select(S::f64s::splat(simd, 0.0), x));
lanewise!(Relu<f16>, u16x16<S>, |self, simd, x| negative::<S, f16>(x)
    .select(u16x16::splat(simd, 0), x));
lanewise!(Relu<bf16>, u16x16<S>, |self, simd, x| negative::<S, bf16>(
    x
)
.select(u16x16::splat(simd, 0), x));
lanewise!(
    Leaky<f32>,
    S::f32s,
    |self, simd, x| x.simd_lt(0.0).select(x * self.0, x),
    Routine::Leaky(self.0)
);
lanewise!(Leaky<f64>, S::f64s, |self, simd, x| x
    .simd_lt(0.0)
    .select(x * self.0, x));
lanewise!(LeakyHalf<f16>, u16x16<S>, |self, simd, x| self
    .lanes(simd, x));
lanewise!(LeakyHalf<bf16>, u16x16<S>, |self, simd, x| self
    .lanes(simd, x));

/// Which halves are below zero. Read as i16 less one, they run from the minimum to just under
/// `-inf`, while `-0` wraps to the maximum and NaNs lie above.
#[inline(always)]
fn negative<S: Simd, T: Half>(bits: u16x16<S>) -> mask16x16<S> {
    (bits - 1)
        .bitcast::<i16x16<S>>()
        .simd_lt(T::NEG_INFINITY_BITS as i16)
}

#[derive(Clone, Copy)]
struct LeakyHalf<T>(f32, PhantomData<T>);

impl<T: Half> LeakyHalf<T> {
    #[inline(always)]
    fn lanes<S: Simd>(self, simd: S, bits: u16x16<S>) -> u16x16<S> {
        negative::<S, T>(bits).select(T::narrow(simd, T::widen(simd, bits) * self.0), bits)
    }
}

/// Raises codes to one zero point.
#[derive(Clone, Copy)]
struct Floor<T>(i32, PhantomData<T>);

impl<T: Byte> Elementwise for Floor<T> {
    type A = T;
    type B = ();
    type Out = T;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<T>, _: &Block<()>) -> Block<T> {
        T::block(T::greater(
            T::load(simd, x),
            Codes::splat(simd, self.0 as u8),
        ))
    }

    #[inline(always)]
    fn routine(self) -> Option<Routine> {
        Some(Routine::Floor(T::DTYPE, self.0))
    }
}

/// Raises codes to the zero points of their slices.
#[derive(Clone, Copy)]
struct AxisFloor<T: Element>(PhantomData<T>);

impl<T: Byte> Elementwise for AxisFloor<T> {
    type A = T;
    type B = u64;
    type Out = T;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<T>, pairs: &Block<u64>) -> Block<T> {
        let zeros = four!(|i| unpair(simd, pairs, i).1.to_int());
        T::block(T::greater(T::load(simd, x), T::saturate(simd, zeros, 0)))
    }
}
