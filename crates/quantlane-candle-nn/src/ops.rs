//! Operations on tensors.

use candle_core::shape::Dim;
use candle_core::{D, DType, Result, Tensor};
pub use candle_nn::ops::*;
use quantlane_candle::Activation;

use crate::inference::is_ours;

/// The result is contiguous, as candle's are.
pub(crate) fn activate_or(
    x: &Tensor,
    activation: Activation,
    theirs: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if is_ours(&[x]) {
        quantlane_candle::activate(x, activation)?.contiguous()
    } else {
        theirs(x)
    }
}

/// As [`candle_nn::ops::softmax`].
pub fn softmax<D: Dim>(x: &Tensor, dim: D) -> Result<Tensor> {
    if is_ours(&[x]) {
        quantlane_candle::softmax(x, dim)
    } else {
        candle_nn::ops::softmax(x, dim)
    }
}

/// As [`candle_nn::ops::softmax_last_dim`].
pub fn softmax_last_dim(x: &Tensor) -> Result<Tensor> {
    if is_ours(&[x]) {
        quantlane_candle::softmax(x, D::Minus1)
    } else {
        candle_nn::ops::softmax_last_dim(x)
    }
}

/// As [`candle_nn::ops::log_softmax`].
pub fn log_softmax<D: Dim>(x: &Tensor, dim: D) -> Result<Tensor> {
    if is_ours(&[x]) {
        quantlane_candle::log_softmax(x, dim)
    } else {
        candle_nn::ops::log_softmax(x, dim)
    }
}

/// As [`candle_nn::ops::silu`].
pub fn silu(x: &Tensor) -> Result<Tensor> {
    activate_or(x, Activation::Silu, candle_nn::ops::silu)
}

/// As [`candle_nn::ops::sigmoid`].
pub fn sigmoid(x: &Tensor) -> Result<Tensor> {
    activate_or(x, Activation::Sigmoid, candle_nn::ops::sigmoid)
}

/// As [`candle_nn::ops::hard_sigmoid`].
pub fn hard_sigmoid(x: &Tensor) -> Result<Tensor> {
    activate_or(x, Activation::HardSigmoid, candle_nn::ops::hard_sigmoid)
}

/// As [`candle_nn::ops::leaky_relu`].
pub fn leaky_relu(x: &Tensor, negative_slope: f64) -> Result<Tensor> {
    let theirs = |x: &Tensor| candle_nn::ops::leaky_relu(x, negative_slope);
    match negative_slope as f32 {
        slope if slope.is_finite() => activate_or(x, Activation::LeakyRelu(slope), theirs),
        _ => theirs(x),
    }
}

/// As [`candle_nn::ops::swiglu`].
pub fn swiglu(x: &Tensor) -> Result<Tensor> {
    match &x.chunk(2, D::Minus1)?[..] {
        [gate, rest]
            if is_ours(&[x]) && x.dtype() == DType::F32 && gate.shape() == rest.shape() =>
        {
            quantlane_candle::gated_product(gate, rest, Activation::Silu)
        }
        _ => candle_nn::ops::swiglu(x),
    }
}

/// As [`candle_nn::ops::rms_norm`].
pub fn rms_norm(x: &Tensor, alpha: &Tensor, eps: f32) -> Result<Tensor> {
    if is_ours(&[x, alpha]) {
        quantlane_candle::rms_norm(x, alpha, eps.into())
    } else {
        candle_nn::ops::rms_norm(x, alpha, eps)
    }
}

/// As [`candle_nn::ops::layer_norm`].
pub fn layer_norm(x: &Tensor, alpha: &Tensor, beta: &Tensor, eps: f32) -> Result<Tensor> {
    match is_ours(&[x, alpha, beta]) {
        true => quantlane_candle::layer_norm(x, alpha, beta, eps.into()),
        false => candle_nn::ops::layer_norm(x, alpha, beta, eps),
    }
}
