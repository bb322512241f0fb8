//! candle, as the shared checks see it.

mod differences;
mod image;
mod layers;
mod particulars;

pub use image::CandleImage;

use candle_core::{self as cc, Device, Var};
use quantlane_candle::{self as ql, Quantized};

use crate::framework::{Binary, Tensor};
use crate::host::{DType, Host, Shape};
use crate::op::{Op, Refusal, with_params};

#[derive(Clone)]
pub struct Candle(cc::Tensor);

impl From<cc::Result<cc::Tensor>> for Candle {
    #[track_caller]
    fn from(result: cc::Result<cc::Tensor>) -> Self {
        Self(result.unwrap())
    }
}

impl From<cc::Error> for Refusal {
    fn from(error: cc::Error) -> Self {
        let kind = ql::error_kind(&error).unwrap_or_else(|| panic!("no kind: {error}"));
        // A backtrace, which would name the operation for it, starts on the second line.
        let message = error
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned();
        Self { kind, message }
    }
}

fn to_candle(dtype: DType) -> Option<cc::DType> {
    format!("{dtype:?}").to_lowercase().parse().ok()
}

fn indices(index: &[i64], dtype: DType) -> cc::Result<cc::Tensor> {
    cc::Tensor::new(index, &Device::Cpu)?.to_dtype(to_candle(dtype).unwrap())
}

impl Candle {
    fn packed(&self) -> cc::Tensor {
        self.0.contiguous().unwrap()
    }
}

impl Tensor for Candle {
    const HAS_I8: bool = false;

    fn ours(op: &Op, inputs: &[Self]) -> Result<Self, Refusal> {
        let x = &inputs[0].0;
        let codes = |i: usize, params| Quantized::new(inputs[i].0.clone(), params);
        Ok(Self(match *op {
            Op::Relu => ql::relu(x)?,
            Op::LeakyRelu(slope) => ql::leaky_relu(x, slope)?,
            Op::QuantizedRelu(ref params) => {
                with_params!(params, p => ql::relu(&Quantized::new(x.clone(), p))?.into_codes())
            }
            Op::WideningSub(overflow) => ql::widening_sub(x, &inputs[1].0, overflow)?,
            Op::Quantize(ref params) => with_params!(params, p => ql::quantize(x, p)?.into_codes()),
            Op::Dequantize(ref params) => {
                with_params!(params, p => ql::dequantize(&Quantized::new(x.clone(), p))?)
            }
            Op::QuantizedAdd([a, b, out], activation) => {
                ql::quantized_add(&codes(0, a), &codes(1, b), out, activation)?.into_codes()
            }
            Op::QuantizedSub([a, b, out], activation) => {
                ql::quantized_sub(&codes(0, a), &codes(1, b), out, activation)?.into_codes()
            }
            Op::Scatter {
                dim,
                ref index,
                index_dtype,
                mode,
            } => ql::scatter(x, dim, &indices(index, index_dtype)?, &inputs[1].0, mode)?,
            Op::Interleave => ql::interleave_4x4(x)?,
            Op::Deinterleave(rows) => ql::deinterleave_4x4(x, rows)?,
        }))
    }

    fn ours_inplace(&mut self, op: &Op, others: &[Self]) -> Result<(), Refusal> {
        let x = &self.0;
        match *op {
            Op::Relu => ql::relu_inplace(x),
            Op::LeakyRelu(slope) => ql::leaky_relu_inplace(x, slope),
            Op::QuantizedRelu(ref params) => {
                with_params!(params, p => ql::relu_inplace(&Quantized::new(x.clone(), p)))
            }
            Op::Scatter {
                dim,
                ref index,
                index_dtype,
                mode,
            } => ql::scatter_inplace(x, dim, &indices(index, index_dtype)?, &others[0].0, mode),
            _ => unreachable!("{op:?} has no in-place form"),
        }
        .map_err(Refusal::from)
    }

    fn new(host: &Host) -> Self {
        Self::from(cc::Tensor::from_slice(
            &host.values,
            &host.shape,
            &Device::Cpu,
        ))
        .cast(host.dtype)
    }

    fn constant(&self, host: &Host) -> Self {
        Self::new(host)
    }

    fn read(&self) -> Host {
        let values = self
            .cast(DType::F64)
            .0
            .flatten_all()
            .unwrap()
            .to_vec1::<f64>();
        Host::new(self.dtype(), self.shape(), values.unwrap())
    }

    fn dtype(&self) -> DType {
        DType::ALL
            .into_iter()
            .find(|&dtype| to_candle(dtype) == Some(self.0.dtype()))
            .unwrap()
    }

    fn shape(&self) -> Shape {
        self.0.dims3().unwrap().into()
    }

    fn gradients(inputs: &[Host], f: impl FnOnce(&[Self]) -> Self) -> Vec<Host> {
        let track = |host| Self(Var::from_tensor(&Self::new(host).0).unwrap().into_inner());
        let inputs: Vec<_> = inputs.iter().map(track).collect();
        let gradients = f(&inputs).0.sum_all().unwrap().backward().unwrap();
        inputs
            .iter()
            .map(|x| Self(gradients.get(&x.0).unwrap().clone()).read())
            .collect()
    }

    fn transpose(&self, a: usize, b: usize) -> Self {
        self.0.transpose(a, b).into()
    }

    fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        self.0.narrow(dim, start, len).into()
    }

    fn expand(&self, shape: Shape) -> Self {
        self.0.expand(&shape).into()
    }

    fn flip(&self) -> Self {
        self.0.flip(&[0, 2]).into()
    }

    fn windows(&self, size: usize) -> Self {
        self.0.squeeze(1).and_then(|x| x.unfold(1, size, 1)).into()
    }

    fn reshape(&self, shape: Shape) -> Self {
        self.0.reshape(&shape).into()
    }

    fn cat(&self, other: &Self, dim: usize) -> Self {
        cc::Tensor::cat(&[self.packed(), other.packed()], dim).into()
    }

    fn cast(&self, dtype: DType) -> Self {
        self.0.to_dtype(to_candle(dtype).unwrap()).into()
    }

    fn relu(&self) -> Self {
        self.0.relu().into()
    }

    fn leaky_relu(&self, slope: f64) -> Self {
        candle_nn::ops::leaky_relu(&self.0, slope).into()
    }

    fn binary(&self, op: Binary, other: &Self) -> Self {
        let (a, b) = (&self.0, &other.0);
        Self::from(match op {
            Binary::Add => a.broadcast_add(b),
            Binary::Sub => a.broadcast_sub(b),
            Binary::Mul => a.broadcast_mul(b),
            Binary::Div => a.broadcast_div(b),
            Binary::Max => a.broadcast_maximum(b),
            Binary::Min => a.broadcast_minimum(b),
        })
    }

    fn matmul(&self, other: &Self) -> Self {
        self.0.matmul(&other.0).into()
    }

    fn select(&self, dim: usize, index: &[i64]) -> Self {
        self.packed()
            .index_select(&indices(index, DType::I64).unwrap(), dim)
            .into()
    }

    fn index_add(&self, dim: usize, index: &[i64], updates: &Self) -> Self {
        self.packed()
            .index_add(&indices(index, DType::I64).unwrap(), &updates.packed(), dim)
            .into()
    }
}
