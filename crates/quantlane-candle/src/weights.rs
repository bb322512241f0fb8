//! Reads a float layer's parameters, for the kernels to fold and quantize.

use candle_core::{Result, Tensor};
use candle_nn::BatchNorm;
use quantlane::Error;
use quantlane::{Context, ErrorKind, QWeights};
use quantlane_model::Parameters;

use crate::custom_op::{Named, inspect};
use crate::halves::single;

/// Quantizes `weight`, whose axis 0 is the output channel, having folded `norm` into it.
pub(crate) fn fold_and_quantize(
    op: &'static str,
    weight: &Tensor,
    bias: Option<&Tensor>,
    norm: Option<&BatchNorm>,
) -> Result<QWeights> {
    read_parameters(op, weight, bias, norm, |cx, floats| {
        QWeights::from_float(cx, floats.weight, floats.bias, floats.norm)
    })
}

/// Lends a layer's parameters to `read`, as f32.
pub(crate) fn read_parameters<R>(
    op: &'static str,
    weight: &Tensor,
    bias: Option<&Tensor>,
    norm: Option<&BatchNorm>,
    read: impl FnOnce(&Context, Parameters) -> quantlane::Result<R>,
) -> Result<R> {
    let bias = bias.map(|bias| vector(op, ("bias", bias))).transpose()?;
    let run = |norm: Option<quantlane::BatchNorm>| {
        inspect(op, ("weight", &single(weight)?), |cx, weight| {
            let (weight, bias) = (&weight.view()?, bias.as_deref());
            read(cx, Parameters { weight, bias, norm })
        })
    };
    match norm {
        None => run(None),
        Some(norm) => with_batch_norm(op, norm, |norm| run(Some(norm))),
    }
}

/// Lends `norm` to `read`, as f32.
pub(crate) fn with_batch_norm<R>(
    op: &'static str,
    norm: &BatchNorm,
    read: impl FnOnce(quantlane::BatchNorm) -> Result<R>,
) -> Result<R> {
    let mean = vector(op, ("the batch norm's mean", norm.running_mean()))?;
    let variance = vector(op, ("the batch norm's variance", norm.running_var()))?;
    let plain = quantlane::BatchNorm::new(&mean, &variance, norm.eps());
    let Some((weight, bias)) = norm.weight_and_bias() else {
        return read(plain);
    };
    let scale = vector(op, ("the batch norm's weight", weight))?;
    read(plain.with_affine(&scale, &vector(op, ("the batch norm's bias", bias))?))
}

/// One value for each channel. A linear layer's bias may have leading axes of length 1.
fn vector(op: &'static str, (name, tensor): Named) -> Result<Vec<f32>> {
    inspect(op, (name, &single(tensor)?), |cx, tensor| {
        let tensor = tensor.view()?;
        let shape = tensor.shape();
        if shape.iter().rev().skip(1).any(|&len| len != 1) {
            let why = format_args!("{name} has shape {shape:?}, not [channels]");
            return Err(Error::new(ErrorKind::Shape, op, why));
        }
        tensor.to_vec(cx)
    })
}
