//! The product of quantized tensors, and their join along an axis.

use burn::tensor::{Int, Tensor};
use quantlane::Error;
use quantlane::{ErrorKind, QParams, Quantized, Result};

use crate::apply::{apply_kernel, apply_unary, lend};
use crate::operand::Operand;

/// `a * b`, requantized to `output`, with NumPy broadcasting. [`quantlane::quantized_mul`] gives the
/// exact arithmetic.
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{QParams, Quantized, quantized_mul};
///
/// let codes = |values: &[u8]| Tensor::<1, Int>::from_data(values, (&Device::flex(), DType::U8));
/// let a = Quantized::new(codes(&[14, 0]), QParams::u8(0.5, 10)?); // 2, -5
/// let b = Quantized::new(codes(&[12]), QParams::u8(0.25, 0)?); // 3
/// let y = quantized_mul(a, b, QParams::u8(1.0, 20)?)?;
/// assert_eq!(y.into_codes().into_data(), [26u8, 5].into()); // 6, -15
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`DType`](ErrorKind::DType) unless all codes and parameters are u8, and
/// [`Shape`](ErrorKind::Shape) if the operands do not broadcast.
pub fn quantized_mul<const D: usize>(
    a: Quantized<Tensor<D, Int>>,
    b: Quantized<Tensor<D, Int>>,
    output: QParams,
) -> Result<Quantized<Tensor<D, Int>>> {
    let (params, rest) = ([*a.params(), *b.params()], [b.into_codes().into_dispatch()]);
    let codes = apply_kernel(
        "quantized_mul",
        &["a", "b"],
        a.into_codes(),
        rest,
        |cx, a, rest| {
            let (a, b) = (
                Quantized::new(a.view()?, params[0]),
                Quantized::new(rest[0].view()?, params[1]),
            );
            Ok(quantlane::quantized_mul(cx, &a, &b, output)?.into_codes())
        },
    )?;
    Ok(Quantized::new(codes, output))
}

/// Joins `parts` along `dim`, as codes of `output`. It has the bits of
/// [`dequantize`](crate::dequantize) on each, a join and [`quantize`](crate::quantize).
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{QParams, Quantized, quantized_cat};
///
/// let codes = |values: &[u8]| Tensor::<1, Int>::from_data(values, (&Device::flex(), DType::U8));
/// let a = Quantized::new(codes(&[14, 0]), QParams::u8(0.5, 10)?); // 2, -5
/// let b = Quantized::new(codes(&[12]), QParams::u8(0.25, 0)?); // 3
/// let y = quantized_cat(vec![a, b], 0, QParams::u8(1.0, 20)?)?;
/// assert_eq!(y.into_codes().into_data(), [22u8, 15, 23].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`DType`](ErrorKind::DType) unless all codes and parameters are u8, and
/// [`Shape`](ErrorKind::Shape) if there are no parts, `dim` is not an axis, or the shapes differ on
/// another.
pub fn quantized_cat<const D: usize>(
    parts: Vec<Quantized<Tensor<D, Int>>>,
    dim: usize,
    output: QParams,
) -> Result<Quantized<Tensor<D, Int>>> {
    let (op, names) = ("quantized_cat", &["a part"]);
    let first = parts
        .first()
        .ok_or_else(|| Error::new(ErrorKind::Shape, op, "there are no parts"))?;
    // An operation takes three tensors at most, so each part's buffer is borrowed in turn.
    let share = |part: &Quantized<Tensor<D, Int>>| {
        lend(op, names, part.codes().clone(), |_, x| Ok(x.tensor.clone()))
    };
    let mut tensors = parts.iter().map(share).collect::<Result<Vec<_>>>()?;
    let operands = Vec::from_iter(tensors.iter_mut().map(|tensor| Operand {
        op,
        name: names[0],
        tensor,
    }));
    let views = operands
        .iter()
        .zip(&parts)
        .map(|(codes, part)| Ok(Quantized::new(codes.view()?, *part.params())));
    let views = views.collect::<Result<Vec<_>>>()?;
    let codes = apply_unary(op, names, first.codes().clone(), |cx, _| {
        Ok(quantlane::quantized_cat(cx, &views, dim, output)?.into_codes())
    })?;
    Ok(Quantized::new(codes, output))
}
