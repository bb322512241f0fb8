//! LSTM and GRU.

use std::cell::Cell;

use burn::tensor::{Tensor, TensorData};
use quantlane::{Array, Context, Result, View};
use quantlane_model::Holder as _;

use super::QLinear;
use crate::ops::pointwise::{unary, with_view};

type Kernel = fn(
    &Context,
    &View<f32>,
    &quantlane::QLinear,
    &quantlane::QLinear,
    Option<&View<f32>>,
) -> Result<(Array<f32>, Array<f32>)>;

/// [`quantlane::lstm`] over `x`, shaped `[n, steps, in]`: each step's hidden state, and the last state as
/// `[2, n, width]`. The layers have the input, forget, cell and output gates side by side.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::QLinear;
///
/// let layer = |inputs| QLinear::from_float(&burn_nn::LinearConfig::new(inputs, 4 * 8).init(&Device::flex()));
/// let (y, state) = quantlane_burn::lstm(Tensor::ones([1, 5, 3], &Device::flex()), &layer(3)?, &layer(8)?, None)?;
/// assert_eq!((y.dims(), state.dims()), ([1, 5, 8], [2, 1, 8]));
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::lstm`], and as [`activate`](crate::activate) for `x` and the state.
pub fn lstm(
    x: Tensor<3>,
    input: &QLinear,
    recurrent: &QLinear,
    state: Option<Tensor<3>>,
) -> Result<(Tensor<3>, Tensor<3>)> {
    run("lstm", quantlane::lstm, x, [input, recurrent], state)
}

/// [`quantlane::gru`], whose layers have the reset, update and new gates, and whose state is `[n, width]`.
///
/// # Errors
/// As [`lstm`].
pub fn gru(
    x: Tensor<3>,
    input: &QLinear,
    recurrent: &QLinear,
    state: Option<Tensor<2>>,
) -> Result<(Tensor<3>, Tensor<2>)> {
    run("gru", quantlane::gru, x, [input, recurrent], state)
}

fn run<const D: usize>(
    op: &'static str,
    kernel: Kernel,
    x: Tensor<3>,
    layers: [&QLinear; 2],
    state: Option<Tensor<D>>,
) -> Result<(Tensor<3>, Tensor<D>)> {
    let (input, recurrent, last) = (
        layers[0].kernel.get()?,
        layers[1].kernel.get()?,
        Cell::new(None),
    );
    let run = |state: Option<&View<f32>>| {
        unary(op, x.clone(), |cx, x| {
            let (y, state) = kernel(cx, x, input, recurrent, state)?;
            last.set(Some(state));
            Ok(y)
        })
    };
    let y = state.map_or_else(
        || run(None),
        |state| with_view(op, &["state"], state, |state| run(Some(state))),
    )?;
    let last = last.into_inner().expect("the kernel has run");
    let (shape, place) = (last.shape().to_vec(), (&y.device(), y.dtype()));
    Ok((
        y,
        Tensor::from_data(TensorData::new(last.into_storage(), shape), place),
    ))
}
