//! Runs any quantized layer on a tensor.

use burn::tensor::kind::Basic;
use burn::tensor::{Int, Tensor};
use quantlane::adapter::{AnyLayer, FloatsOrCodes};
use quantlane::{Activation, Array, Context, QParams, Quantized, Result};

use super::input::LayerInput;
use crate::apply::{apply_kernel, apply_unary};
use crate::halves::{narrow, widen};
use crate::operand::Element;

const OPERANDS: &[&str] = &["x", "residual"];

/// A layer's `forward`.
pub(super) fn to_floats<const D: usize, L: AnyLayer>(
    layer: &L,
    x: impl LayerInput<D>,
) -> Result<Tensor<D>> {
    let (x, params) = x.into_parts();
    let dtype = x.dtype();
    let y = apply_unary(L::NAME, &["x"], widen(L::NAME, &["x"], x)?, |cx, x| {
        layer.floats(cx, &x.floats_or_codes(params)?, None)
    })?;
    narrow(L::NAME, y, dtype)
}

/// A layer's `forward_quantized`.
pub(super) fn to_codes<const D: usize, L: AnyLayer>(
    layer: &L,
    x: impl LayerInput<D>,
) -> Result<Quantized<Tensor<D, Int>>> {
    let (x, params) = x.into_parts();
    let codes = apply_unary(L::NAME, &["x"], widen(L::NAME, &["x"], x)?, |cx, x| {
        layer.codes(cx, &x.floats_or_codes(params)?, None)
    })?;
    Ok(layer.with_output_params(codes))
}

/// A layer's `forward_residual` or its quantized form, as `kernel` is for floats or for codes.
pub(super) fn with_residual<const D: usize, L: AnyLayer, T: Element, Out: Basic>(
    layer: &L,
    x: impl LayerInput<D>,
    residual: impl LayerInput<D>,
    kernel: impl Fn(&L, &Context, &FloatsOrCodes, Option<&FloatsOrCodes>) -> Result<Array<T>>,
) -> Result<Tensor<D, Out>> {
    let ((x, params), (residual, residual_params)) = (x.into_parts(), residual.into_parts());
    let (dtype, rest) = (
        x.dtype(),
        [widen(L::NAME, &["residual"], residual)?.into_dispatch()],
    );
    let y = apply_kernel(
        L::NAME,
        OPERANDS,
        widen(L::NAME, &["x"], x)?,
        rest,
        |cx, x, rest| {
            let (x, residual) = (
                x.floats_or_codes(params)?,
                rest[0].floats_or_codes(residual_params)?,
            );
            kernel(layer, cx, &x, Some(&residual))
        },
    )?;
    narrow(L::NAME, y, dtype)
}

/// A layer's `forward_quantized_add`.
pub(super) fn joined<const D: usize, L: AnyLayer>(
    layer: &L,
    x: impl LayerInput<D>,
    residual: Quantized<Tensor<D, Int>>,
    sum: (QParams, Activation),
) -> Result<Quantized<Tensor<D, Int>>> {
    let ((x, params), residual_params) = (x.into_parts(), *residual.params());
    let rest = [residual.into_codes().into_dispatch()];
    let codes = apply_kernel(
        L::NAME,
        OPERANDS,
        widen(L::NAME, &["x"], x)?,
        rest,
        |cx, x, rest| {
            let residual = Quantized::new(rest[0].view()?, residual_params);
            layer.joined(cx, &x.floats_or_codes(params)?, &residual, sum)
        },
    )?;
    Ok(Quantized::new(codes, sum.0))
}
