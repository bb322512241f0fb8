//! Runs a kernel where a float layer stood: on any float type, and on tracked tensors.

use candle_core::{DType, Result, Tensor};
use quantlane::adapter::to_vec;
use quantlane::{Array, Context, ErrorKind};

use crate::bridge::{Operand, Output};
use crate::custom_op::{Named, apply, apply_differentiable};
use crate::error::refusal;
use crate::layers::weights::single;

/// Runs `kernel` in f32. The result has the type of the first input.
pub(super) fn infer<const N: usize>(
    op: &'static str,
    inputs: [Named; N],
    kernel: impl Fn(&Context, [Operand; N]) -> quantlane::Result<Array<f32>>,
) -> Result<Tensor> {
    let forward = |cx: &Context, operands: [Operand; N]| kernel(cx, operands).map(Output::new);
    let y = if inputs.iter().all(|(_, x)| x.dtype() == DType::F32) {
        apply(op, inputs, forward)?
    } else {
        let singles = inputs
            .iter()
            .map(|(_, x)| single(x))
            .collect::<Result<Vec<_>>>()?;
        let y = apply(
            op,
            std::array::from_fn(|i| (inputs[i].0, &singles[i])),
            forward,
        )?;
        y.to_dtype(inputs[0].1.dtype())?
    };
    match inputs.iter().find(|(_, x)| x.track_op()) {
        Some((_, source)) => refusing_backward(op, &y, source),
        None => Ok(y),
    }
}

/// A copy of `y`, which a kernel made from the tracked `source`. The backward pass fails there,
/// where it would otherwise stop without a word.
#[cold]
pub(super) fn refusing_backward(op: &'static str, y: &Tensor, source: &Tensor) -> Result<Tensor> {
    let why = "the layer is quantized, and has no gradient";
    let (shape, inputs) = (y.shape().clone(), [("y", &single(y)?), ("x", source)]);
    let copy = move |cx: &Context, [y, _]: [Operand; 2]| {
        let storage = candle_core::CpuStorage::F32(to_vec(cx, op, &y.view()?)?);
        Ok(Output {
            storage,
            shape: shape.clone(),
            channels_last: false,
        })
    };
    apply_differentiable(op, inputs, copy, move |_, _| {
        Err(refusal(ErrorKind::Gradient, op, why))
    })?
    .to_dtype(y.dtype())
}
