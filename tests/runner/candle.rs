//! Runs a case through `quantlane-candle`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use quantlane_candle::{self as ql, CodeType, ErrorKind, QParams, Quantized};
use safetensors::{Dtype, View};

use crate::case::{Case, Op};
use crate::value::Value;

/// candle has no i8 tensors.
pub fn can_run(case: &Case) -> bool {
    case.code_type() != CodeType::I8
}

pub fn run(case: &Case) -> Result<()> {
    let mut tensors = BTreeMap::new();
    // Weights, the only i8 operands here, are passed as slices.
    for (role, value) in case
        .operands
        .iter()
        .filter(|(_, value)| value.dtype != Dtype::I8)
    {
        tensors.insert(role.as_str(), to_tensor(value)?);
    }
    call(case, |role| {
        tensors
            .get(role)
            .with_context(|| format!("the case has no {role:?}"))
    })?;
    for (role, tensor) in tensors {
        ensure!(
            to_value(&tensor) == *case.operand(role)?,
            "{role} was changed"
        );
    }
    Ok(())
}

fn call<'a>(case: &Case, get: impl Fn(&str) -> Result<&'a Tensor>) -> Result<()> {
    let refused = |error: quantlane::Error| case.check("parameters", Err(error.kind()));
    match case.op {
        Op::LeakyRelu { slope } => {
            if slope == 0.0 {
                check_new(case, ql::relu(get("x")?))?;
                check_inplace(case, ql::relu_inplace)?;
            }
            check_new(case, ql::leaky_relu(get("x")?, slope))?;
            check_inplace(case, |x| ql::leaky_relu_inplace(x, slope))
        }
        Op::WideningSub { overflow } => {
            check_new(case, ql::widening_sub(get("a")?, get("b")?, overflow))
        }
        Op::QuantizedAdd(add) => {
            add.params(CodeType::U8)
                .map_or_else(refused, |[pa, pb, output]| {
                    let a = Quantized::new(get("a")?.clone(), pa);
                    let b = Quantized::new(get("b")?.clone(), pb);
                    let sum = ql::quantized_add(&a, &b, output, add.activation());
                    check_new(case, sum.map(Quantized::into_codes))
                })
        }
        Op::Scatter { dim, mode } => {
            let (index, updates) = (get("index")?, get("updates")?);
            check_new(case, ql::scatter(get("x")?, dim, index, updates, mode))?;
            check_inplace(case, |x| ql::scatter_inplace(x, dim, index, updates, mode))
        }
        Op::Interleave => check_new(case, ql::interleave_4x4(get("x")?)),
        Op::Quantize { scale, zero } => QParams::u8(scale, zero).map_or_else(refused, |params| {
            check_new(
                case,
                ql::quantize(get("x")?, params).map(Quantized::into_codes),
            )
        }),
        Op::Dequantize { scale, zero } => QParams::u8(scale, zero).map_or_else(refused, |params| {
            check_new(
                case,
                ql::dequantize(&Quantized::new(get("x")?.clone(), params)),
            )
        }),
        Op::MatmulInteger { a_zero } => {
            let (a, (b, shape)) = (get("a")?, case.weights("b")?);
            let b = ql::PackedMatrix::new(&b, shape, &case.operand("b_zero")?.elements()?);
            check_new(case, b.and_then(|b| ql::matmul_integer(a, a_zero, &b)))
        }
        Op::Conv2dInteger(conv) => {
            let (x, (w, shape)) = (get("x")?, case.weights("w")?);
            let w = ql::PackedFilters::new(&w, shape, &[], conv.options());
            check_new(case, w.and_then(|w| ql::conv2d_integer(x, conv.x_zero, &w)))
        }
    }
}

fn check_new(case: &Case, result: candle_core::Result<Tensor>) -> Result<()> {
    case.check("new", with_kind(result)?.map(|tensor| to_value(&tensor)))
}

fn check_inplace(case: &Case, call: impl FnOnce(&Tensor) -> candle_core::Result<()>) -> Result<()> {
    let before = case.operand("x")?;
    let x = to_tensor(before)?;
    case.check_write("in place", with_kind(call(&x))?, before, to_value(&x))
}

/// An error that has no kind is candle's own, and no case expects one.
fn with_kind<T>(result: candle_core::Result<T>) -> Result<Result<T, ErrorKind>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) => Ok(Err(ql::error_kind(&error).ok_or(error)?)),
    }
}

fn to_tensor(value: &Value) -> Result<Tensor> {
    let dtype = value.dtype.try_into()?;
    Ok(Tensor::from_raw_buffer(
        &value.bytes,
        dtype,
        &value.shape,
        &Device::Cpu,
    )?)
}

fn to_value(tensor: &Tensor) -> Value {
    Value {
        dtype: View::dtype(tensor),
        shape: tensor.dims().to_vec(),
        bytes: View::data(tensor).into_owned(),
    }
}
