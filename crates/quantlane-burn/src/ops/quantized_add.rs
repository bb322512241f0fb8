//! Addition and subtraction of quantized tensors.

use burn::tensor::{Int, Tensor};
use quantlane::{Activation, Context, QParams, Quantized, Result};

use crate::apply::apply;
use crate::operand::{Operand, with_element};
use crate::operation::Operation;

/// `activation(a + b)`, requantized to `output`. Axes of length 1 broadcast, on both sides.
/// [`quantlane::quantized_add`] gives the arithmetic.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{Activation, QParams, quantize, quantized_add};
///
/// let device = Device::flex();
/// let a = quantize(Tensor::<1>::from_data([1.0, -5.0], &device), QParams::u8(0.5, 10)?)?;
/// let b = quantize(Tensor::<1>::from_data([2.0, 0.0], &device), QParams::u8(0.25, 20)?)?;
/// let sum = quantized_add(a, b, QParams::u8(1.0, 5)?, Activation::Relu)?;
/// assert_eq!(sum.into_codes().into_data(), [8u8, 5].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// - [`DType`](crate::ErrorKind::DType) unless the codes and parameters are all u8 or all i8.
/// - [`Shape`](crate::ErrorKind::Shape) if the operands do not broadcast.
/// - [`Quantization`](crate::ErrorKind::Quantization) if a scale is over 1024 times the output's.
/// - [`Argument`](crate::ErrorKind::Argument) for an activation other than `None` and `Relu`.
pub fn quantized_add<const D: usize>(
    a: Quantized<Tensor<D, Int>>,
    b: Quantized<Tensor<D, Int>>,
    output: QParams,
    activation: Activation,
) -> Result<Quantized<Tensor<D, Int>>> {
    sum(Sign::Plus, a, b, output, activation)
}

/// `activation(a - b)`, otherwise as [`quantized_add`].
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{Activation, QParams, quantize, quantized_sub};
///
/// let (device, params) = (Device::flex(), QParams::i8(0.5, 0)?);
/// let a = quantize(Tensor::<1>::from_data([2.0, -50.0], &device), params)?;
/// let b = quantize(Tensor::<1>::from_data([3.0, 50.0], &device), params)?;
/// let difference = quantized_sub(a, b, params, Activation::None)?;
/// assert_eq!(difference.into_codes().into_data(), [-2i8, -128].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`quantized_add`].
pub fn quantized_sub<const D: usize>(
    a: Quantized<Tensor<D, Int>>,
    b: Quantized<Tensor<D, Int>>,
    output: QParams,
    activation: Activation,
) -> Result<Quantized<Tensor<D, Int>>> {
    sum(Sign::Minus, a, b, output, activation)
}

fn sum<const D: usize>(
    sign: Sign,
    a: Quantized<Tensor<D, Int>>,
    b: Quantized<Tensor<D, Int>>,
    output: QParams,
    activation: Activation,
) -> Result<Quantized<Tensor<D, Int>>> {
    let op = Sum {
        sign,
        a: *a.params(),
        b: *b.params(),
        output,
        activation,
    };
    let b = [b.into_codes().into_dispatch()];
    Ok(Quantized::new(apply(&op, a.into_codes(), b)?, output))
}

enum Sign {
    Plus,
    Minus,
}

struct Sum {
    sign: Sign,
    a: QParams,
    b: QParams,
    output: QParams,
    activation: Activation,
}

impl Operation for Sum {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        match self.sign {
            Sign::Plus => ("quantized_add", &["a", "b"]),
            Sign::Minus => ("quantized_sub", &["a", "b"]),
        }
    }

    fn forward(&self, cx: &Context, a: &mut Operand, rest: &[Operand]) -> Result<()> {
        with_element!(a, T in [u8, i8] => {
            let kernel = match self.sign {
                Sign::Plus => quantlane::quantized_add::<T>,
                Sign::Minus => quantlane::quantized_sub::<T>,
            };
            let y = kernel(
                cx,
                &Quantized::new(a.view()?, self.a),
                &Quantized::new(rest[0].view()?, self.b),
                self.output,
                self.activation,
            );
            y.map(|y| a.adopt(y.into_codes()))
        })
    }
}
