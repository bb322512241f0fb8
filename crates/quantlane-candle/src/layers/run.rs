//! Runs any quantized layer on a tensor.

use std::borrow::Cow;

use candle_core::{DType, Result, Tensor, WithDType};
use quantlane::adapter::{AnyLayer, FloatsOrCodes};
use quantlane::{Activation, Array, Context, Element, ErrorKind, QParams, Quantized};

use super::input::LayerInput;
use crate::bridge::Output;
use crate::custom_op::{apply_differentiable, apply_untracked};
use crate::error::refusal;
use crate::halves::{narrow, widen};

/// A layer's `forward`. Tracked floats pass, and the backward pass through them fails.
pub(super) fn to_floats<L: AnyLayer>(layer: &L, x: &impl LayerInput) -> Result<Tensor> {
    let (wide, params) = parts::<L>("x", x)?;
    narrow(L::NAME, in_f32(layer, &wide, params)?, x.parts().0.dtype())
}

fn in_f32<L: AnyLayer>(layer: &L, x: &Tensor, params: Option<QParams>) -> Result<Tensor> {
    if params.is_none() && x.track_op() {
        // The graph outlives the call, so it needs a layer of its own.
        let layer = layer.clone();
        let why = "the layer is for inference, and has no gradient";
        return apply_differentiable(
            L::NAME,
            [("x", x)],
            move |cx, [x]| {
                layer
                    .floats(cx, &x.floats_or_codes(None)?, None)
                    .map(Output::new)
            },
            move |_, _| Err(refusal(ErrorKind::Gradient, L::NAME, why)),
        );
    }
    apply_untracked(L::NAME, [("x", x)], |cx, [x]| {
        layer
            .floats(cx, &x.floats_or_codes(params)?, None)
            .map(Output::new)
    })
}

/// A layer's `forward_quantized`.
pub(super) fn to_codes<L: AnyLayer>(layer: &L, x: &impl LayerInput) -> Result<Quantized<Tensor>> {
    let (x, params) = parts::<L>("x", x)?;
    let codes = apply_untracked(L::NAME, [("x", &x)], |cx, [x]| {
        layer
            .codes(cx, &x.floats_or_codes(params)?, None)
            .map(Output::new)
    })?;
    Ok(layer.with_output_params(codes))
}

/// A layer's `forward_residual` or its quantized form, as `kernel` is for floats or for codes.
pub(super) fn with_residual<L: AnyLayer, T: Element + WithDType>(
    layer: &L,
    x: &impl LayerInput,
    residual: &impl LayerInput,
    kernel: impl Fn(&L, &Context, &FloatsOrCodes, Option<&FloatsOrCodes>) -> quantlane::Result<Array<T>>,
) -> Result<Tensor> {
    let ((wide, params), (residual, residual_params)) =
        (parts::<L>("x", x)?, parts::<L>("residual", residual)?);
    let y = apply_untracked(
        L::NAME,
        [("x", &wide), ("residual", &residual)],
        |cx, [x, residual]| {
            let (x, residual) = (
                x.floats_or_codes(params)?,
                residual.floats_or_codes(residual_params)?,
            );
            kernel(layer, cx, &x, Some(&residual)).map(Output::new)
        },
    )?;
    match y.dtype() {
        DType::F32 => narrow(L::NAME, y, x.parts().0.dtype()),
        _ => Ok(y),
    }
}

/// A layer's `forward_quantized_add`.
pub(super) fn joined<L: AnyLayer>(
    layer: &L,
    x: &impl LayerInput,
    residual: &Quantized<Tensor>,
    sum: (QParams, Activation),
) -> Result<Quantized<Tensor>> {
    let (x, params) = parts::<L>("x", x)?;
    let codes = apply_untracked(
        L::NAME,
        [("x", &x), ("residual", residual.codes())],
        |cx, [x, codes]| {
            let residual = Quantized::new(codes.view()?, *residual.params());
            layer
                .joined(cx, &x.floats_or_codes(params)?, &residual, sum)
                .map(Output::new)
        },
    )?;
    Ok(Quantized::new(codes, sum.0))
}

/// An operand, with 16-bit floats as f32, and its parameters if it holds codes.
fn parts<'a, L: AnyLayer>(
    name: &'static str,
    x: &'a impl LayerInput,
) -> Result<(Cow<'a, Tensor>, Option<QParams>)> {
    Ok(match x.parts() {
        (floats, None) => (widen(L::NAME, (name, floats))?, None),
        (codes, params) => (Cow::Borrowed(codes), params),
    })
}
