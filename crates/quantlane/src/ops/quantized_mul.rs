//! Multiplication of quantized tensors.

use fearless_simd::prelude::*;

use crate::array::Array;
use crate::context::Context;
use crate::element::DType;
use crate::error::Result;
use crate::layout::{Order, broadcast};
use crate::quantized::{QParams, Quantized};
use crate::simd::{Block, Byte, Elementwise, across, four, round_to_i32};
use crate::strided;
use crate::view::View;

/// `a * b`, requantized to `output`, with NumPy broadcasting.
///
/// With scales `s` and zero points `z`, and `d` for the output, it computes in f32, where the first
/// product is exact:
///
/// ```text
/// r = min(sa * sb / sd, 512), rounded once
/// code = clamp(round((a - za) * (b - zb) * r) + zd, 0, 255)
/// ```
///
/// ```
/// use quantlane::{Context, QParams, Quantized, View};
///
/// let a = Quantized::new(View::from(&[14u8, 0]), QParams::u8(0.5, 10)?); // 2, -5
/// let b = Quantized::new(View::from(&[12u8]), QParams::u8(0.25, 0)?); // 3
/// let y = quantlane::quantized_mul(&Context::new()?, &a, &b, QParams::u8(1.0, 20)?)?;
/// assert_eq!(y.into_codes().into_vec(), [26, 5]); // 6, -15
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if the operands do not broadcast.
/// - [`DType`](crate::ErrorKind::DType) if any parameters are not for u8.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn quantized_mul(
    cx: &Context,
    a: &Quantized<View<u8>>,
    b: &Quantized<View<u8>>,
    output: QParams,
) -> Result<Quantized<Array<u8>>> {
    let op = "quantized_mul";
    for (name, params) in [("a", a.params), ("b", b.params), ("the output", output)] {
        params.code_type().check(op, name, DType::U8)?;
    }
    let [sa, sb, sd] = [a.params, b.params, output].map(|params| f64::from(params.scale()));
    let kernel = Multiply {
        zeros: [a.params, b.params].map(|params| params.zero_point() as f32),
        // From there on every product but zero saturates, and this keeps them inside i32.
        ratio: (sa * sb / sd).min(512.0) as f32,
        zero: output.zero_point(),
    };
    let (a, b) = (a.codes.source(), b.codes.source());
    let shape = broadcast(op, a.shape(), b.shape())?;
    let order = Order::following(&shape, &[a.layout(), b.layout()]);
    let codes = Array::collect(|out| strided::zip(cx, op, (&shape, order), [a, b], kernel, out))?;
    Ok(Quantized::new(codes, output))
}

#[derive(Clone, Copy)]
struct Multiply {
    zeros: [f32; 2],
    ratio: f32,
    zero: i32,
}

impl Elementwise for Multiply {
    type A = u8;
    type B = u8;
    type Out = u8;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, a: &Block<u8>, b: &Block<u8>) -> Block<u8> {
        let (mut x, mut y) = (
            four!(|i| u8::permuted_to_f32(simd, a, i)),
            four!(|i| u8::permuted_to_f32(simd, b, i)),
        );
        across!(i < 4 => x[i] -= self.zeros[0], y[i] -= self.zeros[1], x[i] *= y[i], x[i] *= self.ratio);
        u8::block(u8::saturate_permuted(
            simd,
            four!(|i| round_to_i32(simd, x[i]) + self.zero),
        ))
    }
}
