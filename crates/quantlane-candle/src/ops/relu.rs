//! ReLU and leaky ReLU.

use candle_core::{DType, Result, Tensor, Var};
use quantlane::{Quantization, Quantized};

use crate::bridge::{Output, dispatch};
use crate::custom_op::{Gradients, apply, apply_differentiable, apply_inplace};
use crate::small;

/// `x < 0 ? 0 : x`, for floats, i16 and i32. Quantized codes are raised to their zero point.
///
/// Unlike in [`Tensor::relu`], NaN stays NaN, `-0` stays `-0`, and the gradient at 0 is 0.
///
/// ```
/// use candle_core::{Device, Tensor, Var};
/// use quantlane_candle::{QParams, Quantized, relu};
///
/// let x = Var::new(&[-2.0f32, 0.0, 3.0], &Device::Cpu)?;
/// let y = relu(&x)?;
/// assert_eq!(y.to_vec1::<f32>()?, [0.0, 0.0, 3.0]);
/// assert_eq!(y.backward()?.get(&x).unwrap().to_vec1::<f32>()?, [0.0, 0.0, 1.0]);
///
/// let q = Quantized::new(Tensor::new(&[3u8, 12], &Device::Cpu)?, QParams::u8(0.5, 10)?);
/// assert_eq!(relu(&q)?.codes().to_vec1::<u8>()?, [10, 12]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) for any other dtype, and
/// [`Shape`](crate::ErrorKind::Shape) if per-axis parameters do not fit the codes.
pub fn relu<X: Rectify>(x: &X) -> Result<X::Output> {
    x.rectify()
}

/// [`relu`], [in place](crate#in-place-forms).
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let x = Tensor::new(&[-1.0f32, -2.0, 3.0], &Device::Cpu)?;
/// quantlane_candle::relu_inplace(&x.narrow(0, 1, 2)?)?;
/// assert_eq!(x.to_vec1::<f32>()?, [-1.0, 0.0, 3.0]);
/// assert!(quantlane_candle::relu_inplace(&x.broadcast_left(2)?).is_err());
/// quantlane_candle::relu_inplace(&Tensor::zeros((3, 0), x.dtype(), x.device())?)?;
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`relu`], and those of every in-place form.
pub fn relu_inplace<X: Rectify>(x: &X) -> Result<()> {
    x.rectify_inplace()
}

/// `x < 0 ? x * slope : x`, for floats and any finite slope. Slope 0 gives [`relu`].
///
/// Types other than f64 multiply in f32. The gradient is 1 where `x > 0`, else the slope.
///
/// ```
/// use candle_core::{Device, Var};
///
/// let x = Var::new(&[-2.0f32, 3.0], &Device::Cpu)?;
/// let y = quantlane_candle::leaky_relu(&x, 0.25)?;
/// assert_eq!(y.to_vec1::<f32>()?, [-0.5, 3.0]);
/// assert_eq!(y.backward()?.get(&x).unwrap().to_vec1::<f32>()?, [0.25, 1.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless `x` is f16, bf16, f32 or f64, and
/// [`Argument`](crate::ErrorKind::Argument) if the slope is not finite.
pub fn leaky_relu(x: &Tensor, slope: f64) -> Result<Tensor> {
    if let Some(y) = small::rectify(x, slope) {
        return Ok(y);
    }
    keeping_channels_last(x, |x| {
        apply_differentiable(
            "leaky_relu",
            [("x", x)],
            move |cx, [x]| {
                dispatch!(x: F16 | BF16 | F32 | F64 => {
                    quantlane::leaky_relu(cx, x, slope).map(Output::new)
                })
            },
            move |[x], grad| rectifier_gradient(x, grad, slope),
        )
    })
}

/// [`leaky_relu`], [in place](crate#in-place-forms).
///
/// ```
/// use candle_core::{Device, Tensor, Var};
/// use quantlane_candle::{ErrorKind, error_kind, leaky_relu_inplace};
///
/// let x = Tensor::new(&[-2.0f32, 3.0], &Device::Cpu)?;
/// leaky_relu_inplace(&x, 0.25)?;
/// assert_eq!(x.to_vec1::<f32>()?, [-0.5, 3.0]);
///
/// let tracked = Var::from_tensor(&x)?;
/// let refused = leaky_relu_inplace(&tracked, 0.25).unwrap_err();
/// assert_eq!(error_kind(&refused), Some(ErrorKind::Gradient));
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`leaky_relu`], and those of every in-place form.
pub fn leaky_relu_inplace(x: &Tensor, slope: f64) -> Result<()> {
    apply_inplace(
        "leaky_relu",
        x,
        [],
        |cx, x, []| dispatch!(mut x: F16 | BF16 | F32 | F64 => quantlane::leaky_relu_inplace(cx, &mut x, slope)),
    )
}

fn rectifier_gradient(x: &Tensor, grad: &Tensor, slope: f64) -> Gradients<1> {
    let leak = match grad.dtype() {
        // Multiplying would turn an infinite gradient into NaN.
        _ if slope == 0.0 => grad.zeros_like()?,
        // `affine` would round the slope to 16 bits.
        half @ (DType::F16 | DType::BF16) => {
            (grad.to_dtype(DType::F32)? * slope)?.to_dtype(half)?
        }
        _ => (grad * slope)?,
    };
    Ok([Some(x.detach().gt(0.0)?.where_cond(grad, &leak)?)])
}

/// What [`relu`] takes: a [`Tensor`], a [`Var`] or a [`Quantized`] tensor. Sealed.
pub trait Rectify: sealed::SealedRectify<<Self as Rectify>::Output> {
    /// What [`relu`] returns: a tensor, quantized if the input is.
    type Output;
}

mod sealed {
    use candle_core::Result;

    pub trait SealedRectify<Y> {
        fn rectify(&self) -> Result<Y>;
        fn rectify_inplace(&self) -> Result<()>;
    }
}

impl Rectify for Tensor {
    type Output = Tensor;
}

impl sealed::SealedRectify<Tensor> for Tensor {
    fn rectify(&self) -> Result<Tensor> {
        if let Some(y) = small::rectify(self, 0.0) {
            return Ok(y);
        }
        keeping_channels_last(self, |x| {
            apply_differentiable(
                "relu",
                [("x", x)],
                |cx, [x]| {
                    dispatch!(x: F16 | BF16 | F32 | F64 | I16 | I32 => {
                        quantlane::relu(cx, x).map(Output::new)
                    })
                },
                |[x], grad| rectifier_gradient(x, grad, 0.0),
            )
        })
    }

    fn rectify_inplace(&self) -> Result<()> {
        apply_inplace("relu", self, [], |cx, x, []| {
            dispatch!(mut x: F16 | BF16 | F32 | F64 | I16 | I32 => {
                quantlane::relu_inplace(cx, &mut x)
            })
        })
    }
}

impl Rectify for Var {
    type Output = Tensor;
}

impl sealed::SealedRectify<Tensor> for Var {
    fn rectify(&self) -> Result<Tensor> {
        relu(self.as_tensor())
    }

    fn rectify_inplace(&self) -> Result<()> {
        relu_inplace(self.as_tensor())
    }
}

impl<P: Quantization> Rectify for Quantized<Tensor, P> {
    type Output = Self;
}

impl<P: Quantization> sealed::SealedRectify<Self> for Quantized<Tensor, P> {
    fn rectify(&self) -> Result<Self> {
        let codes = apply("relu", [("x", self.codes())], |cx, [x]| {
            let x = Quantized::new(x.view::<u8>()?, self.params().clone());
            Ok(Output::new(quantlane::quantized_relu(cx, &x)?.into_codes()))
        })?;
        Ok(Quantized::new(codes, self.params().clone()))
    }

    fn rectify_inplace(&self) -> Result<()> {
        apply_inplace("relu", self.codes(), [], |cx, x, []| {
            dispatch!(mut x: U8 => {
                quantlane::quantized_relu_inplace(cx, &mut Quantized::new(x, self.params().clone()))
            })
        })
    }
}

/// Runs the elementwise `f` over a channels-last `x` in storage order. The kernels' float results
/// are row-major, which would cost two transpositions between one convolution and the next.
fn keeping_channels_last(x: &Tensor, f: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if x.rank() == 4 && !x.is_contiguous() {
        let stored = x.permute((0, 2, 3, 1))?;
        if stored.is_contiguous() {
            return f(&stored)?.permute((0, 3, 1, 2));
        }
    }
    f(x)
}
