//! LSTM and GRU.

use std::cell::Cell;

use candle_core::{Result, Tensor};
use quantlane::{Array, Context, View};

use super::QLinear;
use crate::ops::pointwise::on_floats;

type Kernel = fn(
    &Context,
    &View<f32>,
    &quantlane::QLinear,
    &quantlane::QLinear,
    Option<&View<f32>>,
) -> quantlane::Result<(Array<f32>, Array<f32>)>;

/// [`quantlane::lstm`] over `x`, shaped `[n, steps, in]`: each step's hidden state, and the last state as
/// `[2, n, width]`. The layers are those of a checkpoint's `weight_ih_l0` and `weight_hh_l0`.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::QLinear;
///
/// let random = |shape: &[usize]| Tensor::randn(0f32, 1.0, shape, &Device::Cpu);
/// let layer = |inputs| QLinear::from_float(&candle_nn::Linear::new(random(&[4 * 8, inputs])?, None));
/// let (y, state) = quantlane_candle::lstm(&random(&[1, 5, 3])?, &layer(3)?, &layer(8)?, None)?;
/// assert_eq!((y.dims3()?, state.dims3()?), ((1, 5, 8), (2, 1, 8)));
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`quantlane::lstm`], and as [`activate`](crate::activate) for `x` and the state.
pub fn lstm(
    x: &Tensor,
    input: &QLinear,
    recurrent: &QLinear,
    state: Option<&Tensor>,
) -> Result<(Tensor, Tensor)> {
    run("lstm", quantlane::lstm, x, [input, recurrent], state)
}

/// [`quantlane::gru`], whose state is `[n, width]`. In all else it is as [`lstm`].
///
/// # Errors
/// As that.
pub fn gru(
    x: &Tensor,
    input: &QLinear,
    recurrent: &QLinear,
    state: Option<&Tensor>,
) -> Result<(Tensor, Tensor)> {
    run("gru", quantlane::gru, x, [input, recurrent], state)
}

/// [`quantlane::lstm_cell`]: one step, after its products.
///
/// # Errors
/// As that, and as [`activate`](crate::activate) for each operand.
pub fn lstm_cell(gates: &Tensor, cell: &Tensor) -> Result<Tensor> {
    on_floats(
        "lstm_cell",
        [("gates", gates), ("cell", cell)],
        |cx, [gates, cell]| quantlane::lstm_cell(cx, gates, cell),
    )
}

/// [`quantlane::gru_cell`]: one step, after its products.
///
/// # Errors
/// As [`lstm_cell`].
pub fn gru_cell(input: &Tensor, recurrent: &Tensor, hidden: &Tensor) -> Result<Tensor> {
    on_floats(
        "gru_cell",
        [
            ("input", input),
            ("recurrent", recurrent),
            ("hidden", hidden),
        ],
        |cx, [x, h, state]| quantlane::gru_cell(cx, x, h, state),
    )
}

fn run(
    op: &'static str,
    kernel: Kernel,
    x: &Tensor,
    [input, recurrent]: [&QLinear; 2],
    state: Option<&Tensor>,
) -> Result<(Tensor, Tensor)> {
    let last = Cell::new(None);
    let run = |cx: &Context, x: &View<f32>, state: Option<&View<f32>>| {
        kernel(cx, x, &input.kernel, &recurrent.kernel, state).map(|(y, state)| {
            last.set(Some(state));
            y
        })
    };
    let y = match state {
        None => on_floats(op, [("x", x)], |cx, [x]| run(cx, x, None))?,
        Some(state) => on_floats(op, [("x", x), ("state", state)], |cx, [x, state]| {
            run(cx, x, Some(state))
        })?,
    };
    let last = last.into_inner().expect("the kernel has run");
    let shape = last.shape().to_vec();
    Ok((
        y,
        Tensor::from_vec(last.into_storage(), shape, x.device())?.to_dtype(x.dtype())?,
    ))
}
