//! Runs either quantized layer on a tensor.

use candle_core::{Result, Tensor};
use quantlane::adapter::AnyLayer;
use quantlane::{ErrorKind, Quantized};

use super::input::LayerInput;
use crate::bridge::Output;
use crate::custom_op::{apply, apply_differentiable, check_untracked};
use crate::error::refusal;

/// A layer's `forward`. Tracked floats pass, and the backward pass through them fails.
pub(super) fn to_floats<L: AnyLayer>(layer: &L, x: &impl LayerInput) -> Result<Tensor> {
    let (x, params) = x.parts();
    if params.is_none() && x.track_op() {
        // The graph outlives the call, so it needs a layer of its own.
        let layer = layer.clone();
        let why = "the layer is for inference, and has no gradient";
        return apply_differentiable(
            L::NAME,
            [("x", x)],
            move |cx, [x]| layer.floats(cx, &x.floats_or_codes(None)?).map(Output::new),
            move |_, _| Err(refusal(ErrorKind::Gradient, L::NAME, why)),
        );
    }
    check_untracked(L::NAME, ("x", x))?;
    apply(L::NAME, [("x", x)], |cx, [x]| {
        layer
            .floats(cx, &x.floats_or_codes(params)?)
            .map(Output::new)
    })
}

/// A layer's `forward_quantized`.
pub(super) fn to_codes<L: AnyLayer>(layer: &L, x: &impl LayerInput) -> Result<Quantized<Tensor>> {
    let (x, params) = x.parts();
    check_untracked(L::NAME, ("x", x))?;
    let codes = apply(L::NAME, [("x", x)], |cx, [x]| {
        layer
            .codes(cx, &x.floats_or_codes(params)?)
            .map(Output::new)
    })?;
    Ok(layer.with_output_params(codes))
}
