//! Contenders that take and give a framework's tensors.

use anyhow::Result;
use burn::tensor::Tensor as BurnTensor;
use burn::tensor::kind::Basic;
use candle_core::{DType, Tensor};

use crate::compare::answer::Answer;
use crate::compare::harness::Contender;

pub fn candle<const N: usize>(
    name: &'static str,
    operands: &[Tensor; N],
    call: impl Fn(&[Tensor; N]) -> Result<Tensor> + 'static,
) -> Result<Contender> {
    let operands = operands.clone();
    Contender::new(name, move || call(&operands), from_candle)
}

pub fn from_candle(result: Tensor) -> Result<Answer> {
    Ok(Answer {
        shape: result.dims().to_vec(),
        values: result.to_dtype(DType::F64)?.flatten_all()?.to_vec1()?,
    })
}

pub fn burn<T: Clone + 'static, const D: usize, K: Basic>(
    name: &'static str,
    operands: &T,
    call: impl Fn(T) -> Result<BurnTensor<D, K>> + 'static,
) -> Result<Contender> {
    let operands = operands.clone();
    Contender::new(name, move || call(operands.clone()), from_burn)
}

pub fn from_burn<const D: usize, K: Basic>(result: BurnTensor<D, K>) -> Result<Answer> {
    Ok(Answer {
        shape: result.dims().to_vec(),
        values: result.into_data().try_into_vec_as()?,
    })
}
