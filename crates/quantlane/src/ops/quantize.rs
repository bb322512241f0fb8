//! Conversion between f32 and codes.

use std::marker::PhantomData;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use crate::element::{Code, DType};
use crate::error::Result;
use crate::layout::Order;
use crate::quantized::{Granularity, Quantization};
use crate::simd::{BLOCK, Block, Byte, Kernel, four, load, store};
use crate::strided::{Io, Output, Source};
use crate::{Array, Context, Quantized, View, ViewMut};

/// `clamp(round(x / scale) + zero_point)`, by true division. NaN gives the zero point.
///
/// ```
/// use quantlane::{Context, QParams, View};
///
/// let x = View::from(&[0.125f32, 0.375, 1e9]);
/// let q = quantlane::quantize::<u8, _>(&Context::new()?, &x, QParams::u8(0.25, 11)?)?;
/// assert_eq!(q.into_codes().into_vec(), [11, 13, 255]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) if `params` is not for `T`,
/// [`Shape`](crate::ErrorKind::Shape) if per-axis parameters do not fit `x`, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn quantize<T: Code, P: Quantization>(
    cx: &Context,
    x: &View<f32>,
    params: P,
) -> Result<Quantized<Array<T>, P>> {
    let codes = Array::collect(|out| encode(cx, x.source(), params.granularity(), out))?;
    Ok(Quantized::new(codes, params))
}

/// [`quantize`], with the codes going into `out`.
///
/// # Errors
/// As [`quantize`], and [`Shape`](crate::ErrorKind::Shape) if `out` is not shaped like `x`.
pub fn quantize_into<T: Code, P: Quantization>(
    cx: &Context,
    x: &View<f32>,
    params: P,
    out: &mut ViewMut<T>,
) -> Result<()> {
    encode(cx, x.source(), params.granularity(), out)
}

/// `(code - zero_point) * scale`.
///
/// ```
/// use quantlane::{Context, QParams, Quantized, View};
///
/// let x = Quantized::new(View::from(&[-128i8, 2]), QParams::i8(0.5, -2)?);
/// assert_eq!(quantlane::dequantize(&Context::new()?, &x)?.into_vec(), [-63.0, 2.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// As [`quantize`].
pub fn dequantize<T: Code, P: Quantization>(
    cx: &Context,
    x: &Quantized<View<T>, P>,
) -> Result<Array<f32>> {
    Array::collect(|out| decode(cx, x.codes.source(), x.params.granularity(), out))
}

/// [`dequantize`], into `out`.
///
/// # Errors
/// As [`quantize_into`].
pub fn dequantize_into<T: Code, P: Quantization>(
    cx: &Context,
    x: &Quantized<View<T>, P>,
    out: &mut ViewMut<f32>,
) -> Result<()> {
    decode(cx, x.codes.source(), x.params.granularity(), out)
}

fn encode(cx: &Context, x: Source, params: Granularity, out: &mut dyn Output) -> Result<()> {
    params
        .code_type()
        .check("quantize", "the output", out.dtype())?;
    match out.dtype() {
        DType::U8 => convert::<Encode<u8>>(cx, "quantize", x, params, out),
        _ => convert::<Encode<i8>>(cx, "quantize", x, params, out),
    }
}

fn decode(cx: &Context, x: Source, params: Granularity, out: &mut dyn Output) -> Result<()> {
    params.code_type().check("dequantize", "x", x.dtype())?;
    match x.dtype() {
        DType::U8 => convert::<Decode<u8>>(cx, "dequantize", x, params, out),
        _ => convert::<Decode<i8>>(cx, "dequantize", x, params, out),
    }
}

fn convert<C: Conversion>(
    cx: &Context,
    op: &'static str,
    x: Source,
    params: Granularity,
    out: &mut dyn Output,
) -> Result<()> {
    let (order, io) = (
        Order::following(x.shape(), &[x.layout()]),
        Io::Apart(x, out),
    );
    match params {
        Granularity::Tensor(params) => {
            let (scale, zero) = (params.scale(), params.zero_point() as f32);
            io.map(cx, op, order, PerTensor::<C>(scale, zero, PhantomData))
        }
        Granularity::Axis(params) => {
            let pairs = params.pairs(op, x.shape())?;
            io.zip(cx, op, order, pairs.source(), PerAxis::<C>(PhantomData))
        }
    }
}

/// The scales and the zero points of eight elements.
type Lanes<S> = (f32x8<S>, f32x8<S>);

/// The `i`th eight of a block of [`AxisQParams::pairs`](crate::AxisQParams::pairs).
#[inline(always)]
pub(crate) fn unpair<S: Simd>(simd: S, pairs: &Block<u64>, i: usize) -> Lanes<S> {
    let floats = bytemuck::cast_slice(pairs);
    load::<S, f32x8<S>>(simd, floats, 2 * i).deinterleave(load::<S, f32x8<S>>(
        simd,
        floats,
        2 * i + 1,
    ))
}

/// One direction of conversion, given each element's parameters.
trait Conversion: Copy + Sync {
    type In: crate::Element;
    type Out: crate::Element;

    fn apply<S: Simd>(simd: S, x: &Block<Self::In>, params: [Lanes<S>; 4]) -> Block<Self::Out>;
}

#[derive(Clone, Copy)]
struct Encode<T>(PhantomData<T>);

impl<T: Byte> Conversion for Encode<T> {
    type In = f32;
    type Out = T;

    #[inline(always)]
    fn apply<S: Simd>(simd: S, x: &Block<f32>, params: [Lanes<S>; 4]) -> Block<T> {
        let steps = four!(|i| load::<S, f32x8<S>>(simd, x, i) / params[i].0);
        T::quantize(simd, steps, four!(|i| params[i].1.to_int()))
    }
}

#[derive(Clone, Copy)]
struct Decode<T>(PhantomData<T>);

impl<T: Byte> Conversion for Decode<T> {
    type In = T;
    type Out = f32;

    #[inline(always)]
    fn apply<S: Simd>(simd: S, x: &Block<T>, params: [Lanes<S>; 4]) -> Block<f32> {
        let codes = T::to_f32(simd, x);
        let mut out = [0.0; BLOCK];
        for (i, (scale, zero)) in params.into_iter().enumerate() {
            store((codes[i] - zero) * scale, &mut out, i);
        }
        out
    }
}

#[derive(Clone, Copy)]
struct PerTensor<C>(f32, f32, PhantomData<C>);

impl<C: Conversion> Kernel for PerTensor<C> {
    type A = C::In;
    type B = ();
    type Out = C::Out;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<C::In>, _: &Block<()>) -> Block<C::Out> {
        C::apply(
            simd,
            x,
            [(f32x8::splat(simd, self.0), f32x8::splat(simd, self.1)); 4],
        )
    }
}

#[derive(Clone, Copy)]
struct PerAxis<C>(PhantomData<C>);

impl<C: Conversion> Kernel for PerAxis<C> {
    type A = C::In;
    type B = u64;
    type Out = C::Out;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<C::In>, pairs: &Block<u64>) -> Block<C::Out> {
        C::apply(simd, x, four!(|i| unpair(simd, pairs, i)))
    }
}
