//! Reads a float layer's parameters, for the kernel crate to fold and quantize.

use candle_core::{DType, Result, Tensor};
use candle_nn::BatchNorm;
use quantlane::{ErrorKind, QWeights};

use crate::custom_op::{Named, inspect};
use crate::error::refusal;

/// Quantizes `weight`, whose axis 0 is the output channel.
pub(super) fn quantize(
    op: &'static str,
    weight: &Tensor,
    bias: Option<&Tensor>,
    norm: Option<&BatchNorm>,
) -> Result<QWeights> {
    let bias = bias.map(|bias| vector(op, ("bias", bias))).transpose()?;
    let (mean, variance, scale, shift);
    let norm = match norm {
        None => None,
        Some(norm) => {
            mean = vector(op, ("the batch norm's mean", norm.running_mean()))?;
            variance = vector(op, ("the batch norm's variance", norm.running_var()))?;
            let plain = quantlane::BatchNorm::new(&mean, &variance, norm.eps());
            Some(match norm.weight_and_bias() {
                None => plain,
                Some((weight, bias)) => {
                    scale = vector(op, ("the batch norm's weight", weight))?;
                    shift = vector(op, ("the batch norm's bias", bias))?;
                    plain.with_affine(&scale, &shift)
                }
            })
        }
    };
    inspect(op, ("weight", &single(weight)?), |cx, weight| {
        QWeights::from_float(cx, &weight.view()?, bias.as_deref(), norm)
    })
}

/// Converts the other float types to f32, and leaves the rest for the bridge to refuse.
fn single(tensor: &Tensor) -> Result<Tensor> {
    match tensor.dtype() {
        DType::F16 | DType::BF16 | DType::F64 => tensor.detach().to_dtype(DType::F32),
        _ => Ok(tensor.clone()),
    }
}

/// One value for each channel. A linear layer's bias may have leading axes of length 1.
fn vector(op: &'static str, (name, tensor): Named) -> Result<Vec<f32>> {
    let tensor = single(tensor)?;
    inspect(op, (name, &tensor), |_, tensor| {
        tensor.view::<f32>().map(drop)
    })?;
    let shape = tensor.dims();
    if shape.iter().rev().skip(1).any(|&len| len != 1) {
        let why = format_args!("{name} has shape {shape:?}, not [channels]");
        return Err(refusal(ErrorKind::Shape, op, why));
    }
    tensor.flatten_all()?.to_vec1()
}
