//! Burn, as the shared checks see it.

mod differences;
mod image;
mod layers;
mod particulars;
mod records;

pub use image::BurnImage;

use burn::tensor::{self as bt, Device, IndexingUpdateOp, Int, TensorData, activation};
use quantlane_burn::{self as ql, Quantized};

use crate::framework::{Binary, Tensor};
use crate::host::{DType, Host, Shape};
use crate::op::{Op, Refusal, with_params};

#[derive(Clone)]
pub enum Burn {
    Float(bt::Tensor<3>),
    Int(bt::Tensor<3, Int>),
}

impl From<bt::Tensor<3>> for Burn {
    fn from(tensor: bt::Tensor<3>) -> Self {
        Self::Float(tensor)
    }
}

impl From<bt::Tensor<3, Int>> for Burn {
    fn from(tensor: bt::Tensor<3, Int>) -> Self {
        Self::Int(tensor)
    }
}

impl From<ql::Error> for Refusal {
    fn from(error: ql::Error) -> Self {
        Self {
            kind: error.kind(),
            message: error.to_string(),
        }
    }
}

/// Evaluates `$body` on one tensor, or on two of a kind, whichever kind that is.
macro_rules! either {
    ($x:pat = $tensor:expr => $body:expr) => {
        match $tensor {
            Burn::Float($x) => $body,
            Burn::Int($x) => $body,
        }
    };
    ($x:pat = $first:expr, $y:pat = $second:expr => $body:expr) => {
        match ($first, $second) {
            (Burn::Float($x), Burn::Float($y)) => $body,
            (Burn::Int($x), Burn::Int($y)) => $body,
            _ => unreachable!("Burn's types keep floats and integers apart"),
        }
    };
}

fn to_burn(dtype: DType) -> bt::DType {
    match dtype {
        DType::U8 => bt::DType::U8,
        DType::I8 => bt::DType::I8,
        DType::I16 => bt::DType::I16,
        DType::U32 => bt::DType::U32,
        DType::I32 => bt::DType::I32,
        DType::I64 => bt::DType::I64,
        DType::F16 => bt::DType::F16,
        DType::BF16 => bt::DType::BF16,
        DType::F32 => bt::DType::F32,
        DType::F64 => bt::DType::F64,
    }
}

impl Burn {
    fn on(device: &Device, host: &Host) -> Self {
        let data = TensorData::new(host.values.clone(), host.shape);
        let options = (device, to_burn(host.dtype));
        if host.dtype.is_float() {
            Self::Float(bt::Tensor::from_data(data, options))
        } else {
            Self::Int(bt::Tensor::from_data(data, options))
        }
    }

    fn device(&self) -> Device {
        either!(x = self => x.device())
    }

    fn indices(&self, index: &[i64], dtype: DType) -> bt::Tensor<1, Int> {
        let data = TensorData::new(index.to_vec(), [index.len()]);
        bt::Tensor::from_data(data, (&self.device(), to_burn(dtype)))
    }

    fn float(&self) -> bt::Tensor<3> {
        let Self::Float(x) = self else {
            panic!("not a float tensor")
        };
        x.clone()
    }

    fn int(&self) -> bt::Tensor<3, Int> {
        let Self::Int(x) = self else {
            panic!("not an integer tensor")
        };
        x.clone()
    }

    /// Our result, given away `self`, which lets the adapter reuse its buffer.
    fn into_ours(self, op: &Op, others: &[Self]) -> ql::Result<Self> {
        let codes = |x: &Self, params| Quantized::new(x.int(), params);
        Ok(match (op, self) {
            (Op::Relu, x) => either!(x = x => ql::relu(x)?.into()),
            (&Op::LeakyRelu(slope), Self::Float(x)) => ql::leaky_relu(x, slope)?.into(),
            (Op::QuantizedRelu(params), Self::Int(x)) => {
                with_params!(params, p => ql::relu(Quantized::new(x, p))?.into_codes().into())
            }
            (&Op::WideningSub(overflow), Self::Int(x)) => {
                ql::widening_sub(x, others[0].int(), overflow)?.into()
            }
            (Op::Quantize(params), Self::Float(x)) => {
                with_params!(params, p => ql::quantize(x, p)?.into_codes().into())
            }
            (Op::Dequantize(params), Self::Int(x)) => {
                with_params!(params, p => ql::dequantize(Quantized::new(x, p))?.into())
            }
            (&Op::QuantizedAdd([a, b, out], activation), x) => {
                ql::quantized_add(codes(&x, a), codes(&others[0], b), out, activation)?
                    .into_codes()
                    .into()
            }
            (&Op::QuantizedSub([a, b, out], activation), x) => {
                ql::quantized_sub(codes(&x, a), codes(&others[0], b), out, activation)?
                    .into_codes()
                    .into()
            }
            (
                Op::Scatter {
                    dim,
                    index,
                    index_dtype,
                    mode,
                },
                x,
            ) => {
                let index = x.indices(index, *index_dtype);
                either!(x = x, u = others[0].clone() => ql::scatter(x, *dim, index, u, *mode)?.into())
            }
            (Op::Interleave, x) => either!(x = x => ql::interleave_4x4(x)?.into()),
            (&Op::Deinterleave(rows), x) => either!(x = x => ql::deinterleave_4x4(x, rows)?.into()),
            _ => unreachable!("Burn's types keep this kind of tensor from {op:?}"),
        })
    }
}

impl Tensor for Burn {
    const HAS_I8: bool = true;

    fn ours(op: &Op, inputs: &[Self]) -> Result<Self, Refusal> {
        Ok(inputs[0].clone().into_ours(op, &inputs[1..])?)
    }

    fn ours_inplace(&mut self, op: &Op, others: &[Self]) -> Result<(), Refusal> {
        match (op, self) {
            (Op::Relu, x) => either!(x = x => ql::relu_inplace(x)),
            (&Op::LeakyRelu(slope), Self::Float(x)) => ql::leaky_relu_inplace(x, slope),
            (Op::QuantizedRelu(params), Self::Int(x)) => with_params!(params, p => {
                let placeholder = bt::Tensor::zeros([1; 3], &x.device());
                let mut quantized = Quantized::new(std::mem::replace(x, placeholder), p);
                let status = ql::relu_inplace(&mut quantized);
                *x = quantized.into_codes();
                status
            }),
            (Op::Scatter { dim, index, index_dtype, mode }, x) => {
                let index = x.indices(index, *index_dtype);
                either!(x = x, u = &others[0] => ql::scatter_inplace(x, *dim, index, u.clone(), *mode))
            }
            _ => unreachable!("{op:?} has no in-place form for this kind of tensor"),
        }
        .map_err(Refusal::from)
    }

    fn new(host: &Host) -> Self {
        Self::on(&Device::flex(), host)
    }

    fn constant(&self, host: &Host) -> Self {
        Self::on(&self.device(), host)
    }

    fn read(&self) -> Host {
        Host::new(
            self.dtype(),
            self.shape(),
            either!(x = self => x.to_data()).iter::<f64>(),
        )
    }

    fn dtype(&self) -> DType {
        let found = either!(x = self => x.dtype());
        DType::ALL
            .into_iter()
            .find(|&dtype| to_burn(dtype) == found)
            .unwrap()
    }

    fn shape(&self) -> Shape {
        either!(x = self => x.dims())
    }

    fn gradients(inputs: &[Host], f: impl FnOnce(&[Self]) -> Self) -> Vec<Host> {
        let device = Device::flex().autodiff();
        let track = |host| Self::from(Self::on(&device, host).float().require_grad());
        let inputs: Vec<_> = inputs.iter().map(track).collect();
        let gradients = f(&inputs).float().sum().backward();
        inputs
            .iter()
            .map(|x| Self::from(x.float().grad(&gradients).unwrap()).read())
            .collect()
    }

    fn transpose(&self, a: usize, b: usize) -> Self {
        either!(x = self.clone() => x.swap_dims(a, b).into())
    }

    fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        // Burn's own `narrow` refuses a length of 0.
        either!(x = self.clone() => x.slice_dim(dim, start..start + len).into())
    }

    fn expand(&self, shape: Shape) -> Self {
        either!(x = self.clone() => x.expand::<3, _>(bt::Shape::from(shape)).into())
    }

    fn flip(&self) -> Self {
        either!(x = self.clone() => x.flip([0, 2]).into())
    }

    fn windows(&self, size: usize) -> Self {
        either!(x = self.clone() => x.squeeze_dim::<2>(1).unfold::<3, _>(1, size, 1).into())
    }

    fn reshape(&self, shape: Shape) -> Self {
        // Burn reads a length of 0 as "keep this axis".
        if shape.contains(&0) {
            return self.constant(&Host::full(self.dtype(), shape, 0.0));
        }
        either!(x = self.clone() => x.reshape::<3, _>(bt::Shape::from(shape)).into())
    }

    fn cat(&self, other: &Self, dim: usize) -> Self {
        either!(a = self.clone(), b = other.clone() => bt::Tensor::cat(vec![a, b], dim).into())
    }

    fn cast(&self, dtype: DType) -> Self {
        if dtype.is_float() {
            either!(x = self.clone() => x.cast(bt::FloatDType::from(to_burn(dtype))).into())
        } else {
            either!(x = self.clone() => x.cast(bt::IntDType::from(to_burn(dtype))).into())
        }
    }

    fn relu(&self) -> Self {
        activation::relu(self.float()).into()
    }

    fn leaky_relu(&self, slope: f64) -> Self {
        activation::leaky_relu(self.float(), slope).into()
    }

    fn binary(&self, op: Binary, other: &Self) -> Self {
        either!(a = self.clone(), b = other.clone() => Self::from(match op {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div => a / b,
            Binary::Max => a.max_pair(b),
            Binary::Min => a.min_pair(b),
        }))
    }

    fn matmul(&self, other: &Self) -> Self {
        self.float().matmul(other.float()).into()
    }

    fn select(&self, dim: usize, index: &[i64]) -> Self {
        either!(x = self.clone() => x.select(dim, self.indices(index, DType::I64)).into())
    }

    fn index_add(&self, dim: usize, index: &[i64], updates: &Self) -> Self {
        let index = self.indices(index, DType::I64);
        either!(x = self.clone(), u = updates.clone() => {
            x.select_assign(dim, index, u, IndexingUpdateOp::Add).into()
        })
    }
}
