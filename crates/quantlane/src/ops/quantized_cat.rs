//! Joining quantized tensors along an axis.

use fearless_simd::prelude::*;

use crate::array::Array;
use crate::buffer::zeroed;
use crate::context::Context;
use crate::element::DType;
use crate::error::{Result, bail};
use crate::layout::{Layout, Order, per_axis};
use crate::quantized::{QParams, Quantized};
use crate::simd::{Block, Byte, Divisor, Elementwise, four, round_to_i32};
use crate::strided::{self, Io};
use crate::view::{View, ViewMut};

const OP: &str = "quantized_cat";

/// Joins `parts` along `dim`, as codes of `output`. It has the bits of [`dequantize`](crate::dequantize)
/// on each, a join and [`quantize`](crate::quantize). Images that are channels-last stay so.
///
/// ```
/// use quantlane::{Context, QParams, Quantized, View};
///
/// let a = Quantized::new(View::from(&[14u8, 0]), QParams::u8(0.5, 10)?); // 2, -5
/// let b = Quantized::new(View::from(&[12u8]), QParams::u8(0.25, 0)?); // 3
/// let y = quantlane::quantized_cat(&Context::new()?, &[a, b], 0, QParams::u8(1.0, 20)?)?;
/// assert_eq!(y.into_codes().into_vec(), [22, 15, 23]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if there are no parts, `dim` is not an axis, or the shapes
///   differ on another.
/// - [`DType`](crate::ErrorKind::DType) if any parameters are not for u8.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn quantized_cat(
    cx: &Context,
    parts: &[Quantized<View<u8>>],
    dim: usize,
    output: QParams,
) -> Result<Quantized<Array<u8>>> {
    output.code_type().check(OP, "the output", DType::U8)?;
    let Some(first) = parts.first().map(|part| &part.codes) else {
        bail!(Shape, OP, "there are no parts");
    };
    let mut shape = per_axis(first.shape());
    if dim >= shape.len() {
        bail!(
            Shape,
            OP,
            "dim {dim} is not an axis of the first part, of shape {shape:?}"
        );
    }
    shape[dim] = 0;
    for (i, Quantized { codes, params }) in parts.iter().enumerate() {
        params.code_type().check(OP, "a part", DType::U8)?;
        let fits = |(axis, len): (usize, &usize)| axis == dim || *len == shape[axis];
        if codes.shape().len() != shape.len() || !codes.shape().iter().enumerate().all(fits) {
            bail!(
                Shape,
                OP,
                "part {i} has shape {:?}, but the first has {:?}",
                codes.shape(),
                first.shape()
            );
        }
        shape[dim] = shape[dim].saturating_add(codes.shape()[dim]);
    }
    let layout = Layout::dense(
        OP,
        &shape,
        Order::following(first.shape(), &[first.parts().1]),
    )?;
    let (mut data, mut start) = (zeroed(OP, layout.len())?, 0);
    for Quantized { codes, params } in parts.iter().filter(|part| !part.codes.shape().contains(&0))
    {
        let place = layout.narrow(dim, start, codes.shape()[dim]);
        let mut out = ViewMut::strided(&mut data, place.offset, &place.shape, &place.strides)?;
        // Extreme scales overflow on the way, so those are not left as they are.
        if *params == output && (255.0 * output.scale()).is_finite() {
            strided::copy(cx, OP, codes.source(), &mut out)?;
        } else if let Some(divisor) = Divisor::new(output.scale())
            .filter(|_| 512.0 * params.scale() < Divisor::LIMIT * output.scale())
        {
            Io::Apart(codes.source(), &mut out).map(
                cx,
                OP,
                Order::RowMajor,
                Rescale(*params, divisor, output.zero_point()),
            )?;
        } else {
            Io::Apart(codes.source(), &mut out).map(
                cx,
                OP,
                Order::RowMajor,
                Requantize(*params, output),
            )?;
        }
        start += codes.shape()[dim];
    }
    Ok(Quantized::new(Array::from_parts(data, layout), output))
}

#[derive(Clone, Copy)]
struct Requantize(QParams, QParams);

impl Elementwise for Requantize {
    type A = u8;
    type B = ();
    type Out = u8;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<u8>, _: &Block<()>) -> Block<u8> {
        let Self(from, to) = self;
        let codes = four!(|i| {
            let values =
                (u8::permuted_to_f32(simd, x, i) - from.zero_point() as f32) * from.scale();
            u8::round(simd, values / to.scale()) + to.zero_point()
        });
        u8::block(u8::saturate_permuted(simd, codes))
    }
}

/// [`Requantize`] with no division, for scales that are not extreme. It has the output's zero point.
#[derive(Clone, Copy)]
struct Rescale(QParams, Divisor, i32);

impl Elementwise for Rescale {
    type A = u8;
    type B = ();
    type Out = u8;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: &Block<u8>, _: &Block<()>) -> Block<u8> {
        let Self(from, divisor, zero) = self;
        let steps = divisor.divide(four!(|i| (u8::permuted_to_f32(simd, x, i)
            - from.zero_point() as f32)
            * from.scale()));
        u8::block(u8::saturate_permuted(
            simd,
            four!(|i| round_to_i32(simd, steps[i]) + zero),
        ))
    }
}
