//! Reads a float layer's parameters, for the kernels to fold and quantize.

use burn::module::Module;
use burn::tensor::Tensor;
use burn_nn::BatchNorm;
use quantlane::{Context, QWeights, Result};
use quantlane_model::Parameters;

use crate::apply::inspect;
use crate::halves::single;

/// Quantizes `weight`, whose axis 0 is the output channel, having folded `norm` into it.
pub(crate) fn fold_and_quantize<const D: usize>(
    op: &'static str,
    weight: Tensor<D>,
    bias: Option<Tensor<1>>,
    norm: Option<&BatchNorm>,
) -> Result<QWeights> {
    read_parameters(op, weight, bias, norm, |cx, floats| {
        QWeights::from_float(cx, floats.weight, floats.bias, floats.norm)
    })
}

/// Lends a layer's parameters to `read`, as f32.
pub(crate) fn read_parameters<const D: usize, R>(
    op: &'static str,
    weight: Tensor<D>,
    bias: Option<Tensor<1>>,
    norm: Option<&BatchNorm>,
    mut read: impl FnMut(&Context, Parameters) -> Result<R>,
) -> Result<R> {
    let bias = bias.map(|bias| vector(op, &["bias"], bias)).transpose()?;
    let run = |norm: Option<quantlane::BatchNorm>| {
        inspect(op, &["weight"], single(weight), |cx, weight| {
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
    // `value` alone lacks the last training step. `valid` takes it in, from every thread.
    let mean = vector(
        op,
        &["the batch norm's mean"],
        norm.running_mean.valid().value(),
    )?;
    let variance = vector(
        op,
        &["the batch norm's variance"],
        norm.running_var.valid().value(),
    )?;
    let gamma = vector(op, &["the batch norm's gamma"], norm.gamma.val())?;
    let beta = vector(op, &["the batch norm's beta"], norm.beta.val())?;
    read(quantlane::BatchNorm::new(&mean, &variance, norm.epsilon).with_affine(&gamma, &beta))
}

/// One value for each channel.
pub(crate) fn vector(
    op: &'static str,
    name: &'static [&'static str; 1],
    tensor: Tensor<1>,
) -> Result<Vec<f32>> {
    inspect(op, name, single(tensor), |cx, tensor| {
        tensor.view()?.to_vec(cx)
    })
}
