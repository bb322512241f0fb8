//! Layers on 16-bit floats: widened exactly, computed in f32 and rounded once.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use fearless_simd::u16x16;
use half::{bf16, f16};

use super::conv1d::QConv1d;
use super::conv2d::QConv2d;
use super::linear::QLinear;
use super::norm::LayerNorm;
use super::rms_norm::RmsNorm;
use crate::array::Array;
use crate::context::Context;
use crate::element::{DType, HalfFloat};
use crate::error::Result;
use crate::layout::Order;
use crate::simd::{BLOCK, Block, Elementwise, Floats, Half, four, load, store};
use crate::strided::{Io, Output, Source};
use crate::view::View;

macro_rules! forward_half {
    ($($layer:ident),+) => {$(
        impl $layer {
            /// [`forward`](Self::forward) on f16 or bf16. It computes in f32, and rounds once.
            ///
            /// # Errors
            /// As `forward`.
            pub fn forward_half<T: HalfFloat>(&self, cx: &Context, x: &View<T>) -> Result<Array<T>> {
                self.forward(cx, &x.to_f32(cx)?.view())?.view().to_half(cx)
            }
        }
    )+};
}

forward_half!(QLinear, QConv1d, QConv2d, LayerNorm, RmsNorm);

impl<T: HalfFloat> View<'_, T> {
    /// The same values as f32, which is exact. Images that are channels-last stay so.
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
    pub fn to_f32(&self, cx: &Context) -> Result<Array<f32>> {
        Array::collect(|out| convert(cx, "to_f32", self.source(), out))
    }
}

impl View<'_, f32> {
    /// Each value, rounded to the nearest f16 or bf16. Images that are channels-last stay so.
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
    pub fn to_half<T: HalfFloat>(&self, cx: &Context) -> Result<Array<T>> {
        Array::collect(|out| convert(cx, "to_half", self.source(), out))
    }
}

fn convert(cx: &Context, op: &'static str, x: Source, out: &mut dyn Output) -> Result<()> {
    let (types, order) = (
        (x.dtype(), out.dtype()),
        Order::following(x.shape(), &[x.layout()]),
    );
    let io = Io::Apart(x, out);
    match types {
        (DType::F16, _) => io.map(cx, op, order, Widen::<f16>(PhantomData)),
        (DType::Bf16, _) => io.map(cx, op, order, Widen::<bf16>(PhantomData)),
        (_, DType::F16) => io.map(cx, op, order, Narrow::<f16>(PhantomData)),
        _ => io.map(cx, op, order, Narrow::<bf16>(PhantomData)),
    }
}

#[derive(Clone, Copy)]
struct Widen<T>(PhantomData<T>);

impl<T: Half> Elementwise for Widen<T> {
    type A = u16;
    type B = ();
    type Out = f32;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<u16>, _: &Block<()>) -> Block<f32> {
        let mut out = [0.0; BLOCK];
        let _ = four!(|i| store(
            T::widen(simd, load::<S, u16x16<S>>(simd, x, i)),
            &mut out,
            i
        ));
        out
    }
}

#[derive(Clone, Copy)]
struct Narrow<T>(PhantomData<T>);

impl<T: Half> Elementwise for Narrow<T> {
    type A = f32;
    type B = ();
    type Out = u16;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<f32>, _: &Block<()>) -> Block<u16> {
        let mut out = [0; BLOCK];
        let _ = four!(|i| {
            // Rounding could carry a NaN's payload into its sign.
            let x: Floats<S> = load(simd, x, i);
            store(
                T::narrow(simd, x.simd_eq(x).select(x, Floats::splat(simd, f32::NAN))),
                &mut out,
                i,
            )
        });
        out
    }
}
