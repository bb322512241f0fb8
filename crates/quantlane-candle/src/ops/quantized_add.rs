//! Addition and subtraction of quantized tensors.

use candle_core::{Result, Tensor};
use quantlane::{Activation, Array, Context, QParams, Quantized, View};

use crate::bridge::Output;
use crate::custom_op::apply;

/// `activation(a + b)`, requantized to `output`, with NumPy broadcasting.
///
/// [`quantlane::quantized_add`] gives the exact arithmetic.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Activation, QParams, Quantized, quantized_add};
///
/// let a = Quantized::new(Tensor::new(&[12u8, 0], &Device::Cpu)?, QParams::u8(0.5, 10)?); // 1, -5
/// let b = Quantized::new(Tensor::new(&[28u8], &Device::Cpu)?, QParams::u8(0.25, 20)?); // 2
/// let sum = quantized_add(&a, &b, QParams::u8(1.0, 5)?, Activation::Relu)?;
/// assert_eq!(sum.codes().to_vec1::<u8>()?, [8, 5]); // 3, 0
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// - [`DType`](crate::ErrorKind::DType) unless all codes and parameters are u8.
/// - [`Shape`](crate::ErrorKind::Shape) if the operands do not broadcast.
/// - [`Quantization`](crate::ErrorKind::Quantization) if an input's scale is more than 1024 times
///   the output's.
/// - [`Argument`](crate::ErrorKind::Argument) for an activation other than `None` and `Relu`.
pub fn quantized_add(
    a: &Quantized<Tensor>,
    b: &Quantized<Tensor>,
    output: QParams,
    activation: Activation,
) -> Result<Quantized<Tensor>> {
    combine(
        "quantized_add",
        quantlane::quantized_add,
        [a, b],
        output,
        activation,
    )
}

/// `activation(a - b)`, in all else as [`quantized_add`].
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Activation, QParams, Quantized, quantized_sub};
///
/// let params = QParams::u8(0.5, 100)?;
/// let a = Quantized::new(Tensor::new(&[104u8, 0], &Device::Cpu)?, params);
/// let b = Quantized::new(Tensor::new(&[106u8, 200], &Device::Cpu)?, params);
/// let difference = quantized_sub(&a, &b, params, Activation::None)?;
/// assert_eq!(difference.codes().to_vec1::<u8>()?, [98, 0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// As [`quantized_add`].
pub fn quantized_sub(
    a: &Quantized<Tensor>,
    b: &Quantized<Tensor>,
    output: QParams,
    activation: Activation,
) -> Result<Quantized<Tensor>> {
    combine(
        "quantized_sub",
        quantlane::quantized_sub,
        [a, b],
        output,
        activation,
    )
}

type SumKernel = fn(
    &Context,
    &Quantized<View<u8>>,
    &Quantized<View<u8>>,
    QParams,
    Activation,
) -> quantlane::Result<Quantized<Array<u8>>>;

fn combine(
    op: &'static str,
    kernel: SumKernel,
    [a, b]: [&Quantized<Tensor>; 2],
    output: QParams,
    activation: Activation,
) -> Result<Quantized<Tensor>> {
    let codes = apply(
        op,
        [("a", a.codes()), ("b", b.codes())],
        |cx, [left, right]| {
            let a = Quantized::new(left.view()?, *a.params());
            let b = Quantized::new(right.view()?, *b.params());
            Ok(Output::new(
                kernel(cx, &a, &b, output, activation)?.into_codes(),
            ))
        },
    )?;
    Ok(Quantized::new(codes, output))
}
