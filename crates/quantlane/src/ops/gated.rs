//! The product in a gated feed-forward block.

use fearless_simd::prelude::*;

use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::error::Result;
use crate::layout::{Order, broadcast};
use crate::simd::{BLOCK, Block, Elementwise, Floats, four, load, store};
use crate::strided;
use crate::view::View;

/// `activation(a) * b`, with NumPy broadcasting. With [`Activation::Silu`] it is SwiGLU's product.
///
/// ```
/// use quantlane::{Activation, Context, View};
///
/// let (a, b) = (View::from(&[-1.0f32, 2.0]), View::from(&[5.0f32]));
/// let y = quantlane::gated_product(&Context::new()?, &a, &b, Activation::Relu)?;
/// assert_eq!(y.into_vec(), [0.0, 10.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if the operands do not broadcast.
/// - [`Argument`](crate::ErrorKind::Argument) if a slope is not finite.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn gated_product(
    cx: &Context,
    a: &View<f32>,
    b: &View<f32>,
    activation: Activation,
) -> Result<Array<f32>> {
    let op = "gated_product";
    activation.check(op)?;
    let (shape, operands) = (
        broadcast(op, a.shape(), b.shape())?,
        [a.source(), b.source()],
    );
    Array::collect(|out| {
        strided::zip(
            cx,
            op,
            (&shape, Order::RowMajor),
            operands,
            Gate(activation),
            out,
        )
    })
}

#[derive(Clone, Copy)]
pub(super) struct Gate(pub(super) Activation);

impl Elementwise for Gate {
    type A = f32;
    type B = f32;
    type Out = f32;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, a: &Block<f32>, b: &Block<f32>) -> Block<f32> {
        let (gates, mut out) = (
            self.0.apply(simd, four!(|i| load(simd, a, i))),
            [0.0; BLOCK],
        );
        let _ = four!(|i| store(gates[i] * load::<S, Floats<S>>(simd, b, i), &mut out, i));
        out
    }
}
