//! Runs a case through `quantlane-burn`.

use std::cell::RefCell;

use anyhow::{Context, Result, bail, ensure};
use burn::tensor::kind::Basic;
use burn::tensor::{DType, Device, Float, Int, Tensor, TensorData};
use quantlane_burn::{self as ql, QParams, Quantized};
use safetensors::Dtype;

use crate::case::{Case, Op};
use crate::value::Value;

/// Evaluates `$body` with `$K` standing for the kind of tensor that holds the operand `x`.
macro_rules! kind_of_x {
    ($case:ident as $K:ident => $body:expr) => {
        if to_burn($case.operand("x")?.dtype)?.is_float() {
            type $K = Float;
            $body
        } else {
            type $K = Int;
            $body
        }
    };
}

/// Burn's ranks are fixed at compile time, start at 1, and must match for broadcasting. So a case
/// runs at its highest rank, with leading axes of length 1 wherever an operand lacks them.
pub fn run(case: &Case) -> Result<()> {
    let ranked = case.operands.iter().filter(|(role, _)| *role != "index");
    let runner = Runner {
        case,
        kept: RefCell::default(),
    };
    match ranked
        .map(|(_, value)| value.shape.len())
        .max()
        .unwrap_or(0)
    {
        0 | 1 => runner.call::<1>()?,
        2 => runner.call::<2>()?,
        3 => runner.call::<3>()?,
        4 => runner.call::<4>()?,
        rank => bail!("the runner is not built for rank {rank}"),
    }
    for (role, read) in runner.kept.into_inner() {
        ensure!(
            read().as_bytes() == case.operand(role)?.bytes,
            "a clone of {role} was changed"
        );
    }
    Ok(())
}

type Reader = Box<dyn FnOnce() -> TensorData>;

struct Runner<'a> {
    case: &'a Case,
    /// A clone of each shared operand, to read back after the calls.
    kept: RefCell<Vec<(&'static str, Reader)>>,
}

impl Runner<'_> {
    fn call<const D: usize>(&self) -> Result<()> {
        let case = self.case;
        let refused = |error: ql::Error| case.check("parameters", Err(error.kind()));
        match case.op {
            Op::LeakyRelu { slope } => {
                if slope == 0.0 {
                    self.check_new(ql::relu(self.shared::<D, Float>("x")?))?;
                    self.check_inplace::<D, Float>(ql::relu_inplace)?;
                }
                self.check_new(ql::leaky_relu(self.shared::<D, Float>("x")?, slope))?;
                self.check_inplace::<D, Float>(|x| ql::leaky_relu_inplace(x, slope))
            }
            Op::WideningSub { overflow } => {
                let (a, b) = (self.shared::<D, Int>("a")?, self.shared::<D, Int>("b")?);
                self.check_new(ql::widening_sub(a, b, overflow))
            }
            Op::QuantizedAdd(add) => {
                add.params(case.code_type())
                    .map_or_else(refused, |[pa, pb, output]| {
                        let a = Quantized::new(self.shared::<D, Int>("a")?, pa);
                        let b = Quantized::new(self.shared::<D, Int>("b")?, pb);
                        let sum = ql::quantized_add(a, b, output, add.activation());
                        self.check_new(sum.map(Quantized::into_codes))
                    })
            }
            Op::Scatter { dim, mode } if case.operand("index")?.shape.len() == 2 => {
                self.scatter::<D, 2>(dim, mode)
            }
            Op::Scatter { dim, mode } => self.scatter::<D, 1>(dim, mode),
            Op::Interleave => {
                kind_of_x!(case as K => self.check_new(ql::interleave_4x4(self.shared::<D, K>("x")?)))
            }
            Op::Quantize { scale, zero } => QParams::new(case.code_type(), scale, zero)
                .map_or_else(refused, |params| {
                    let x = self.shared::<D, Float>("x")?;
                    self.check_new(ql::quantize(x, params).map(Quantized::into_codes))
                }),
            Op::Dequantize { scale, zero } => QParams::new(case.code_type(), scale, zero)
                .map_or_else(refused, |params| {
                    let x = Quantized::new(self.shared::<D, Int>("x")?, params);
                    self.check_new(ql::dequantize(x))
                }),
            Op::MatmulInteger { a_zero } => {
                let (a, (b, shape)) = (self.shared::<D, Int>("a")?, case.weights("b")?);
                let b = ql::PackedMatrix::new(&b, shape, &case.operand("b_zero")?.elements()?);
                self.check_new(b.and_then(|b| ql::matmul_integer(a, a_zero, &b)))
            }
            Op::Conv2dInteger(conv) => {
                let (x, (w, shape)) = (self.shared::<4, Int>("x")?, case.weights("w")?);
                let w = ql::PackedFilters::new(&w, shape, &[], conv.options());
                self.check_new(w.and_then(|w| ql::conv2d_integer(x, conv.x_zero, &w)))
            }
        }
    }

    fn scatter<const D: usize, const DI: usize>(
        &self,
        dim: usize,
        mode: ql::ScatterMode,
    ) -> Result<()> {
        let (case, index) = (self.case, self.shared::<DI, Int>("index")?);
        kind_of_x!(case as K => {
            let (x, updates) = (self.shared::<D, K>("x")?, self.shared::<D, K>("updates")?);
            self.check_new(ql::scatter(x, dim, index.clone(), updates.clone(), mode))?;
            self.check_inplace::<D, K>(|x| ql::scatter_inplace(x, dim, index, updates, mode))
        })
    }

    /// An operand whose buffer has another owner, and so must not be written.
    fn shared<const D: usize, K: Basic + 'static>(
        &self,
        role: &'static str,
    ) -> Result<Tensor<D, K>> {
        let tensor = to_tensor::<D, K>(self.case.operand(role)?)?;
        let clone = tensor.clone();
        self.kept
            .borrow_mut()
            .push((role, Box::new(|| clone.into_data())));
        Ok(tensor)
    }

    fn check_new<const D: usize, K: Basic>(&self, result: ql::Result<Tensor<D, K>>) -> Result<()> {
        let found = match result {
            Ok(tensor) => Ok(self.to_value(tensor.into_data())?),
            Err(error) => Err(error.kind()),
        };
        self.case.check("new", found)
    }

    fn check_inplace<const D: usize, K: Basic>(
        &self,
        call: impl FnOnce(&mut Tensor<D, K>) -> ql::Result<()>,
    ) -> Result<()> {
        let before = self.case.operand("x")?;
        let mut x = to_tensor(before)?;
        let status = call(&mut x).map_err(|error| error.kind());
        self.case
            .check_write("in place", status, before, self.to_value(x.into_data())?)
    }

    fn to_value(&self, data: TensorData) -> Result<Value> {
        let pair = DTYPES.iter().find(|(_, burn)| *burn == data.dtype());
        let mut shape = data.shape().to_vec();
        if shape == [1]
            && self
                .case
                .operands
                .values()
                .all(|value| value.shape.is_empty())
        {
            shape.clear();
        }
        Ok(Value {
            dtype: pair
                .with_context(|| format!("a result of {:?}", data.dtype()))?
                .0,
            shape,
            bytes: data.as_bytes().to_vec(),
        })
    }
}

const DTYPES: [(Dtype, DType); 10] = [
    (Dtype::U8, DType::U8),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::U32, DType::U32),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
];

fn to_burn(dtype: Dtype) -> Result<DType> {
    let pair = DTYPES.iter().find(|(stored, _)| *stored == dtype);
    Ok(pair.with_context(|| format!("an operand of {dtype:?}"))?.1)
}

fn to_tensor<const D: usize, K: Basic>(value: &Value) -> Result<Tensor<D, K>> {
    let dtype = to_burn(value.dtype)?;
    let shape = [
        vec![1; D.saturating_sub(value.shape.len())],
        value.shape.clone(),
    ]
    .concat();
    let data = TensorData::from_bytes_vec(value.bytes.clone(), shape, dtype);
    Ok(Tensor::from_data(data, (&Device::flex(), dtype)))
}
