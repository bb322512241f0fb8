//! The product of quantized tensors, and their join along an axis.

use candle_core::{Result, Tensor};
use quantlane::{ErrorKind, QParams, Quantized};

use crate::bridge::Output;
use crate::custom_op::{apply, lend};
use crate::error::refusal;

/// `a * b`, requantized to `output`, with NumPy broadcasting. [`quantlane::quantized_mul`] gives the
/// exact arithmetic.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{QParams, Quantized, quantized_mul};
///
/// let a = Quantized::new(Tensor::new(&[14u8, 0], &Device::Cpu)?, QParams::u8(0.5, 10)?); // 2, -5
/// let b = Quantized::new(Tensor::new(&[12u8], &Device::Cpu)?, QParams::u8(0.25, 0)?); // 3
/// let y = quantized_mul(&a, &b, QParams::u8(1.0, 20)?)?;
/// assert_eq!(y.codes().to_vec1::<u8>()?, [26, 5]); // 6, -15
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// [`DType`](ErrorKind::DType) unless all codes and parameters are u8, and
/// [`Shape`](ErrorKind::Shape) if the operands do not broadcast.
pub fn quantized_mul(
    a: &Quantized<Tensor>,
    b: &Quantized<Tensor>,
    output: QParams,
) -> Result<Quantized<Tensor>> {
    let codes = apply(
        "quantized_mul",
        [("a", a.codes()), ("b", b.codes())],
        |cx, [left, right]| {
            let (a, b) = (
                Quantized::new(left.view()?, *a.params()),
                Quantized::new(right.view()?, *b.params()),
            );
            Ok(Output::new(
                quantlane::quantized_mul(cx, &a, &b, output)?.into_codes(),
            ))
        },
    )?;
    Ok(Quantized::new(codes, output))
}

/// Joins `parts` along `dim`, as codes of `output`. It has the bits of
/// [`dequantize`](crate::dequantize) on each, a join and [`quantize`](crate::quantize).
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{QParams, Quantized, quantized_cat};
///
/// let a = Quantized::new(Tensor::new(&[14u8, 0], &Device::Cpu)?, QParams::u8(0.5, 10)?); // 2, -5
/// let b = Quantized::new(Tensor::new(&[12u8], &Device::Cpu)?, QParams::u8(0.25, 0)?); // 3
/// let y = quantized_cat(&[a, b], 0, QParams::u8(1.0, 20)?)?;
/// assert_eq!(y.codes().to_vec1::<u8>()?, [22, 15, 23]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// [`DType`](ErrorKind::DType) unless all codes and parameters are u8, and
/// [`Shape`](ErrorKind::Shape) if there are no parts, `dim` is not an axis, or the shapes differ on
/// another.
pub fn quantized_cat(
    parts: &[Quantized<Tensor>],
    dim: usize,
    output: QParams,
) -> Result<Quantized<Tensor>> {
    let (op, inputs) = (
        "quantized_cat",
        Vec::from_iter(parts.iter().map(|part| ("a part", part.codes()))),
    );
    let first = *inputs
        .first()
        .ok_or_else(|| refusal(ErrorKind::Shape, op, "there are no parts"))?;
    let codes = lend(op, &inputs, |operands| {
        apply(op, [first], |cx, _| {
            let views = operands
                .iter()
                .zip(parts)
                .map(|(codes, part)| Ok(Quantized::new(codes.view()?, *part.params())));
            let views = views.collect::<quantlane::Result<Vec<_>>>()?;
            Ok(Output::new(
                quantlane::quantized_cat(cx, &views, dim, output)?.into_codes(),
            ))
        })
    })?;
    Ok(Quantized::new(codes, output))
}
