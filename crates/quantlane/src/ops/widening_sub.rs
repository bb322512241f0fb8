//! Subtraction of u8 and i16, giving i16.

use std::marker::PhantomData;

use fearless_simd::i16x32;
use fearless_simd::prelude::*;

use crate::arch::{Arch, Native};
use crate::array::Array;
use crate::context::Context;
use crate::element::{DType, Widening};
use crate::error::Result;
use crate::layout::{Order, broadcast};
use crate::simd::{BLOCK, Block, Elementwise, Routine, hot_loop, load, store};
use crate::strided::{self, Output, Source};
use crate::view::{View, ViewMut};

/// What becomes of a difference that does not fit i16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// It is reduced modulo 2^16.
    Wrap,
    /// It is clamped to `-32768..=32767`.
    Saturate,
}

/// `a - b` as i16, for any pairing of u8 and i16, with NumPy broadcasting.
///
/// ```
/// use quantlane::{Context, Overflow, View};
///
/// let (a, b) = (View::from(&[10u8, 255]), View::from(&[20i16, -32768]));
/// let d = quantlane::widening_sub(&Context::new()?, &a, &b, Overflow::Saturate)?;
/// assert_eq!(d.into_vec(), [-10, 32767]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if the operands do not broadcast, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn widening_sub<A: Widening, B: Widening>(
    cx: &Context,
    a: &View<A>,
    b: &View<B>,
    overflow: Overflow,
) -> Result<Array<i16>> {
    Array::collect(|out| subtract(cx, a.source(), b.source(), overflow, out))
}

/// [`widening_sub`], into `out`.
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if the operands do not broadcast to the shape of `out`.
pub fn widening_sub_into<A: Widening, B: Widening>(
    cx: &Context,
    a: &View<A>,
    b: &View<B>,
    overflow: Overflow,
    out: &mut ViewMut<i16>,
) -> Result<()> {
    subtract(cx, a.source(), b.source(), overflow, out)
}

fn subtract(
    cx: &Context,
    a: Source,
    b: Source,
    overflow: Overflow,
    out: &mut dyn Output,
) -> Result<()> {
    let op = "widening_sub";
    let shape = broadcast(op, a.shape(), b.shape())?;
    macro_rules! run {
        ($a:ty, $b:ty, $saturate:literal) => {{
            let kernel = Sub::<$a, $b, $saturate>(PhantomData);
            strided::zip(cx, op, (&shape, Order::RowMajor), [a, b], kernel, out)
        }};
    }
    match (a.dtype(), b.dtype(), overflow) {
        // Two bytes cannot overflow.
        (DType::U8, DType::U8, _) => run!(u8, u8, false),
        (DType::U8, _, Overflow::Wrap) => run!(u8, i16, false),
        (DType::U8, _, Overflow::Saturate) => run!(u8, i16, true),
        (_, DType::U8, Overflow::Wrap) => run!(i16, u8, false),
        (_, DType::U8, Overflow::Saturate) => run!(i16, u8, true),
        (_, _, Overflow::Wrap) => run!(i16, i16, false),
        (_, _, Overflow::Saturate) => run!(i16, i16, true),
    }
}

trait Term: Widening {
    /// Half `i` of a block.
    fn to_i16<S: Simd>(simd: S, block: &Block<Self>, i: usize) -> i16x32<S>;
}

impl Term for u8 {
    #[inline(always)]
    fn to_i16<S: Simd>(simd: S, block: &Block<u8>, i: usize) -> i16x32<S> {
        Native::codes_to_i16(simd, block.as_chunks().0[i])
    }
}

impl Term for i16 {
    #[inline(always)]
    fn to_i16<S: Simd>(simd: S, block: &Block<i16>, i: usize) -> i16x32<S> {
        load(simd, block, i)
    }
}

#[derive(Clone, Copy)]
struct Sub<A, B, const SATURATE: bool>(PhantomData<(A, B)>);

impl<A: Term, B: Term, const SATURATE: bool> Elementwise for Sub<A, B, SATURATE> {
    type A = A;
    type B = B;
    type Out = i16;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, a: &Block<A>, b: &Block<B>) -> Block<i16> {
        hot_loop!(
            "subtract {} {} {}",
            size_of::<A>(),
            size_of::<B>(),
            SATURATE as u8
        );
        let mut out = [0; BLOCK];
        for i in 0..2 {
            let (a, b) = (A::to_i16(simd, a, i), B::to_i16(simd, b, i));
            let difference = if SATURATE { a.saturating_sub(b) } else { a - b };
            store(difference, &mut out, i);
        }
        out
    }

    #[inline(always)]
    fn routine(self) -> Option<Routine> {
        Some(Routine::Subtract([A::DTYPE, B::DTYPE], SATURATE))
    }
}
