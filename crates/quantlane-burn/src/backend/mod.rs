//! Burn's tensors, as the layers of `quantlane-model` need them.

mod sequences;

use std::cell::Cell;

use burn::backend::DispatchTensor;
use burn::tensor::activation::{
    gelu, gelu_approximate, hard_sigmoid, hard_swish, leaky_relu, relu, sigmoid, silu,
};
use burn::tensor::{DType, FloatDType, Int, Tensor};
use quantlane::{Activation, Context, Error, ErrorKind, Output, Quantized, Result, View};
use quantlane_model::{Backend, Data, FloatType, Work};
use smallvec::SmallVec;

use crate::apply::{Closure, apply_untyped, inspect};
use crate::halves::{narrow, single, widen};
use crate::operand::Operand;

/// Tensors of rank `D`.
pub struct Burn<const D: usize>;

impl<const D: usize> Backend for Burn<D> {
    type Floats = Tensor<D>;
    type Codes = Tensor<D, Int>;
    type Error = Error;

    fn apply<const N: usize>(
        op: &'static str,
        names: &'static [&'static str],
        operands: [Data<Self>; N],
        work: Work,
    ) -> Result<Data<Self>> {
        let dtype = match &operands[0] {
            Data::Floats(x) => x.dtype(),
            Data::Codes(_) => DType::F32,
        };
        let input_params = operands.each_ref().map(|operand| match operand {
            Data::Floats(_) => None,
            Data::Codes(x) => Some(*x.params()),
        });
        let params = Cell::new(None);
        let forward = |cx: &Context, x: &mut Operand, rest: &[Operand]| {
            let mut inputs = SmallVec::<[_; 3]>::new();
            for (operand, params) in std::iter::once(&*x).chain(rest).zip(input_params) {
                inputs.push(operand.input(params)?);
            }
            let y = work(cx, &inputs)?;
            drop(inputs);
            match y {
                Output::Floats(y) => x.adopt(y),
                Output::Codes(y) => {
                    params.set(Some(*y.params()));
                    x.adopt(y.into_codes());
                }
            }
            Ok(())
        };
        let mut tensors =
            operands
                .into_iter()
                .zip(names)
                .map(|(operand, name)| -> Result<DispatchTensor> {
                    Ok(match operand {
                        Data::Floats(x) => {
                            widen(op, std::array::from_ref(name), x)?.into_dispatch()
                        }
                        Data::Codes(x) => x.into_codes().into_dispatch(),
                    })
                });
        let (mut next, call) = (
            || tensors.next().expect("there are N"),
            &Closure { op, names, forward },
        );
        let y = match N {
            1 => apply_untyped(call, next()?, []),
            2 => apply_untyped(call, next()?, [next()?]),
            _ => apply_untyped(call, next()?, [next()?, next()?]),
        }?;
        Ok(match params.get() {
            Some(params) => Data::Codes(Quantized::new(Tensor::from_dispatch(y), params)),
            None => Data::Floats(narrow(op, Tensor::from_dispatch(y), dtype)?),
        })
    }

    fn read<R>(
        x: &Tensor<D>,
        mut read: impl FnMut(&Context, &View<f32>) -> Result<R>,
    ) -> Result<R> {
        inspect("Quantizer", &["x"], single(x.clone()), |cx, x| {
            read(cx, &x.view()?)
        })
    }

    fn shape(x: &Tensor<D>) -> Vec<usize> {
        x.dims().to_vec()
    }

    fn dtype(x: &Tensor<D>) -> FloatType {
        float_type(x.dtype())
    }

    fn cast(x: Tensor<D>, dtype: FloatType) -> Result<Tensor<D>> {
        Ok(if Self::dtype(&x) == dtype {
            x
        } else {
            x.cast(dtype_of(dtype))
        })
    }

    fn narrow(x: &Tensor<D>, axis: usize, start: usize, len: usize) -> Result<Tensor<D>> {
        if len > 0 {
            return Ok(x.clone().narrow(axis, start, len));
        }
        // Burn's own would panic.
        let mut shape = x.dims();
        shape[axis] = 0;
        Ok(Tensor::zeros(shape, (&x.device(), x.dtype())))
    }

    fn cat(parts: Vec<Tensor<D>>, axis: usize) -> Result<Tensor<D>> {
        Ok(Tensor::cat(parts, axis))
    }

    fn add(a: Tensor<D>, b: Tensor<D>) -> Result<Tensor<D>> {
        Ok(a + b)
    }

    fn multiply(a: Tensor<D>, b: Tensor<D>) -> Result<Tensor<D>> {
        Ok(a * b)
    }

    fn activate(x: Tensor<D>, activation: Activation) -> Result<Tensor<D>> {
        Ok(match activation {
            Activation::None => x,
            Activation::Relu => relu(x),
            Activation::Relu6 => x.clamp(0.0, 6.0),
            Activation::LeakyRelu(slope) => leaky_relu(x, slope.into()),
            Activation::Gelu => gelu(x),
            Activation::GeluTanh => gelu_approximate(x),
            Activation::Silu => silu(x),
            Activation::Sigmoid => sigmoid(x),
            Activation::HardSwish => hard_swish(x),
            Activation::HardSigmoid => hard_sigmoid(x, 1.0 / 6.0, 0.5),
            Activation::Tanh => x.tanh(),
            other => {
                return Err(Error::new(
                    ErrorKind::Argument,
                    "Quantizer",
                    format_args!("Burn has no {other:?}"),
                ));
            }
        })
    }
}

/// Burn's own quantized tensors count as f32.
pub(crate) fn float_type(dtype: DType) -> FloatType {
    match dtype {
        DType::F16 => FloatType::F16,
        DType::BF16 => FloatType::Bf16,
        DType::F64 => FloatType::F64,
        _ => FloatType::F32,
    }
}

pub(crate) fn dtype_of(float: FloatType) -> FloatDType {
    match float {
        FloatType::F16 => FloatDType::F16,
        FloatType::Bf16 => FloatDType::BF16,
        FloatType::F32 => FloatDType::F32,
        FloatType::F64 => FloatDType::F64,
    }
}
