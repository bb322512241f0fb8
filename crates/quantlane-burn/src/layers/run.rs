//! Runs either quantized layer on a tensor.

use burn::tensor::{Int, Tensor};
use quantlane::adapter::AnyLayer;
use quantlane::{Quantized, Result};

use super::input::LayerInput;
use crate::apply::apply_unary;

/// A layer's `forward`.
pub(super) fn to_floats<const D: usize, L: AnyLayer>(
    layer: &L,
    x: impl LayerInput<D>,
) -> Result<Tensor<D>> {
    let (x, params) = x.into_parts();
    apply_unary(L::NAME, &["x"], x, |cx, x| {
        layer.floats(cx, &x.floats_or_codes(params)?)
    })
}

/// A layer's `forward_quantized`.
pub(super) fn to_codes<const D: usize, L: AnyLayer>(
    layer: &L,
    x: impl LayerInput<D>,
) -> Result<Quantized<Tensor<D, Int>>> {
    let (x, params) = x.into_parts();
    let codes = apply_unary(L::NAME, &["x"], x, |cx, x| {
        layer.codes(cx, &x.floats_or_codes(params)?)
    })?;
    Ok(layer.with_output_params(codes))
}
