//! The kernels of [`quantize`](crate::quantize) and [`dequantize`](crate::dequantize), which also
//! bring a layer its input.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use crate::context::Context;
use crate::element::{DType, Element};
use crate::error::Result;
use crate::layout::Order;
use crate::quantized::Granularity;
use crate::simd::{
    BLOCK, Block, Byte, Divisor, Elementwise, Floats, Ints, Routine, four, load, store,
};
use crate::strided::{Io, Output, Source};

pub(crate) fn encode(
    cx: &Context,
    x: Source,
    params: Granularity,
    out: &mut dyn Output,
) -> Result<()> {
    params
        .code_type()
        .check("quantize", "the output", out.dtype())?;
    match out.dtype() {
        DType::U8 => convert::<Encode<u8>>(cx, "quantize", x, params, out),
        _ => convert::<Encode<i8>>(cx, "quantize", x, params, out),
    }
}

pub(crate) fn decode(
    cx: &Context,
    x: Source,
    params: Granularity,
    out: &mut dyn Output,
) -> Result<()> {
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
            io.map(cx, op, order, ByTensor::<C>(scale, zero, PhantomData))
        }
        Granularity::Axis(params) => {
            let pairs = params.pairs(op, x.shape())?;
            io.zip(cx, op, order, pairs.source(), ByAxis::<C>(PhantomData))
        }
    }
}

/// The scales and the zero points of a unit.
type UnitParams<S> = (Floats<S>, Floats<S>);

/// Unit `i` of a block of [`AxisQParams::pairs`](crate::AxisQParams::pairs).
#[inline(always)]
pub(crate) fn unpair<S: Simd>(simd: S, pairs: &Block<u64>, i: usize) -> UnitParams<S> {
    let floats = bytemuck::cast_slice(pairs);
    let first: Floats<S> = load(simd, floats, 2 * i);
    first.deinterleave(load::<S, Floats<S>>(simd, floats, 2 * i + 1))
}

/// One direction of conversion, given each element's parameters.
trait Conversion: Copy + Sync {
    type In: Element;
    type Out: Element;

    fn apply<S: Simd>(simd: S, x: &Block<Self::In>, params: [UnitParams<S>; 4])
    -> Block<Self::Out>;

    fn routine(scale: f32, zero: i32) -> Option<Routine>;
}

#[derive(Clone, Copy)]
struct Encode<T>(PhantomData<T>);

impl<T: Byte> Conversion for Encode<T> {
    type In = f32;
    type Out = T;

    #[inline(always)]
    fn apply<S: Simd>(simd: S, x: &Block<f32>, params: [UnitParams<S>; 4]) -> Block<T> {
        let codes = four!(|i| {
            let (scale, zero) = params[i];
            T::round(simd, load::<S, Floats<S>>(simd, x, i) / scale) + zero.to_int::<Ints<S>>()
        });
        T::block(T::saturate(simd, codes, 0))
    }

    #[inline(always)]
    fn routine(scale: f32, zero: i32) -> Option<Routine> {
        Some(Routine::Quantize(T::DTYPE, Divisor::new(scale)?, zero))
    }
}

#[derive(Clone, Copy)]
struct Decode<T>(PhantomData<T>);

impl<T: Byte> Conversion for Decode<T> {
    type In = T;
    type Out = f32;

    #[inline(always)]
    fn apply<S: Simd>(simd: S, x: &Block<T>, params: [UnitParams<S>; 4]) -> Block<f32> {
        let mut out = [0.0; BLOCK];
        let _ = four!(|i| {
            let ((scale, zero), codes) = (params[i], T::to_f32(simd, x.as_chunks().0[i]));
            store((codes - zero) * scale, &mut out, i);
        });
        out
    }

    #[inline(always)]
    fn routine(scale: f32, zero: i32) -> Option<Routine> {
        Some(Routine::Dequantize(T::DTYPE, scale, zero))
    }
}

#[derive(Clone, Copy)]
struct ByTensor<C>(f32, f32, PhantomData<C>);

impl<C: Conversion> Elementwise for ByTensor<C> {
    type A = C::In;
    type B = ();
    type Out = C::Out;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<C::In>, _: &Block<()>) -> Block<C::Out> {
        let params = (Floats::splat(simd, self.0), Floats::splat(simd, self.1));
        C::apply(simd, x, [params; 4])
    }

    #[inline(always)]
    fn routine(self) -> Option<Routine> {
        C::routine(self.0, self.1 as i32)
    }
}

#[derive(Clone, Copy)]
struct ByAxis<C>(PhantomData<C>);

impl<C: Conversion> Elementwise for ByAxis<C> {
    type A = C::In;
    type B = u64;
    type Out = C::Out;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<C::In>, pairs: &Block<u64>) -> Block<C::Out> {
        C::apply(simd, x, four!(|i| unpair(simd, pairs, i)))
    }
}
