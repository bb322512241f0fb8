//! Runs either quantized layer on a tensor.

use candle_core::{Result, Tensor, WithDType};
use quantlane::adapter::{AnyLayer, FloatsOrCodes};
use quantlane::{Activation, Array, Context, Element, ErrorKind, QParams, Quantized};

use super::input::LayerInput;
use crate::bridge::Output;
use crate::custom_op::{Named, apply, apply_differentiable, check_untracked};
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
            move |cx, [x]| {
                layer
                    .floats(cx, &x.floats_or_codes(None)?, None)
                    .map(Output::new)
            },
            move |_, _| Err(refusal(ErrorKind::Gradient, L::NAME, why)),
        );
    }
    check_untracked(L::NAME, ("x", x))?;
    apply(L::NAME, [("x", x)], |cx, [x]| {
        layer
            .floats(cx, &x.floats_or_codes(params)?, None)
            .map(Output::new)
    })
}

/// A layer's `forward_quantized`.
pub(super) fn to_codes<L: AnyLayer>(layer: &L, x: &impl LayerInput) -> Result<Quantized<Tensor>> {
    let (x, params) = x.parts();
    check_untracked(L::NAME, ("x", x))?;
    let codes = apply(L::NAME, [("x", x)], |cx, [x]| {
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
    let ((x, params), (residual, residual_params)) = (x.parts(), residual.parts());
    apply(
        L::NAME,
        untracked::<L>(x, residual)?,
        |cx, [x, residual]| {
            let (x, residual) = (
                x.floats_or_codes(params)?,
                residual.floats_or_codes(residual_params)?,
            );
            kernel(layer, cx, &x, Some(&residual)).map(Output::new)
        },
    )
}

/// A layer's `forward_quantized_add`.
pub(super) fn joined<L: AnyLayer>(
    layer: &L,
    x: &impl LayerInput,
    residual: &Quantized<Tensor>,
    sum: (QParams, Activation),
) -> Result<Quantized<Tensor>> {
    let (x, params) = x.parts();
    let codes = apply(
        L::NAME,
        untracked::<L>(x, residual.codes())?,
        |cx, [x, codes]| {
            let residual = Quantized::new(codes.view()?, *residual.params());
            layer
                .joined(cx, &x.floats_or_codes(params)?, &residual, sum)
                .map(Output::new)
        },
    )?;
    Ok(Quantized::new(codes, sum.0))
}

fn untracked<'a, L: AnyLayer>(x: &'a Tensor, residual: &'a Tensor) -> Result<[Named<'a>; 2]> {
    let inputs = [("x", x), ("residual", residual)];
    (inputs.into_iter()).try_for_each(|input| check_untracked(L::NAME, input))?;
    Ok(inputs)
}
