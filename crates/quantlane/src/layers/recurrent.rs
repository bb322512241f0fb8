//! LSTM and GRU over whole sequences.

use super::linear::QLinear;
use crate::array::Array;
use crate::buffer::zeroed;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::ops::cells::{gru_cell, lstm_cell};
use crate::to_vec::to_vec;
use crate::view::View;

/// An LSTM over `x`, shaped `[n, steps, in]`. It gives each step's hidden state, as `[n, steps, width]`,
/// and the last state.
///
/// `input` and `recurrent` each hold all the gates, as [`lstm_cell`] orders them. The first runs once, for
/// all the steps. A state is `[2, n, width]`, with the hidden one before the cell's, and is zeros by default.
///
/// ```
/// use quantlane::{Context, QLinear, QWeights, View};
///
/// let cx = Context::new()?;
/// let layer = |inputs| QLinear::new(&cx, &QWeights::new(vec![1; 8 * inputs], &[8, inputs], &[0.1], None)?);
/// let (y, state) = quantlane::lstm(&cx, &View::new(&[1.0f32; 15], &[1, 5, 3])?, &layer(3)?, &layer(2)?, None)?;
/// assert_eq!((y.shape(), state.shape()), (&[1, 5, 2][..], &[2, 1, 2][..]));
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) unless the layers, `x` and the state fit each other, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn lstm(
    cx: &Context,
    x: &View<f32>,
    input: &QLinear,
    recurrent: &QLinear,
    state: Option<&View<f32>>,
) -> Result<(Array<f32>, Array<f32>)> {
    unroll(
        cx,
        ("lstm", 4, &[2]),
        x,
        [input, recurrent],
        state,
        |gates, state| {
            let (hidden, cell) = state.split_at(state.len() / 2);
            let shape = [gates.shape()[0], gates.shape()[1] / 4];
            let gates = recurrent.forward_residual(cx, &View::new(hidden, &shape)?, gates)?;
            lstm_cell(cx, &gates.view(), &View::new(cell, &shape)?)
        },
    )
}

/// A GRU, whose gates are as [`gru_cell`] orders them and whose state is `[n, width]`. In all else it is
/// as [`lstm`].
///
/// # Errors
/// As [`lstm`].
pub fn gru(
    cx: &Context,
    x: &View<f32>,
    input: &QLinear,
    recurrent: &QLinear,
    state: Option<&View<f32>>,
) -> Result<(Array<f32>, Array<f32>)> {
    unroll(
        cx,
        ("gru", 3, &[]),
        x,
        [input, recurrent],
        state,
        |gates, state| {
            let hidden = View::new(state, &[gates.shape()[0], gates.shape()[1] / 3])?;
            gru_cell(cx, gates, &recurrent.forward(cx, &hidden)?.view(), &hidden)
        },
    )
}

/// `step` gets the input's share of the `gates`, and the state. That has the axes `outer`, then `[n, width]`.
fn unroll(
    cx: &Context,
    (op, gates, outer): (&'static str, usize, &[usize]),
    x: &View<f32>,
    [input, recurrent]: [&QLinear; 2],
    state: Option<&View<f32>>,
    step: impl Fn(&View<f32>, &[f32]) -> Result<Array<f32>>,
) -> Result<(Array<f32>, Array<f32>)> {
    let ([outputs, inputs], [all, width]) = (input.shape(), recurrent.shape());
    if outputs != all || all != gates * width {
        bail!(
            Shape,
            op,
            "the layers have shapes {:?} and {:?}, not [{gates} * width, in] and [{gates} * width, width]",
            input.shape(),
            recurrent.shape()
        );
    }
    let (batch, steps) = match *x.shape() {
        [batch, steps, len] if len == inputs => (batch, steps),
        ref shape => bail!(Shape, op, "x has shape {shape:?}, not [n, steps, {inputs}]"),
    };
    let shape = [outer, &[batch, width]].concat();
    let mut state = match state {
        None => zeroed(
            op,
            shape.iter().fold(1, |len, &axis| axis.saturating_mul(len)),
        )?,
        Some(state) if state.shape() == shape => to_vec(cx, op, state)?,
        Some(state) => bail!(
            Shape,
            op,
            "the state has shape {:?}, not {shape:?}",
            state.shape()
        ),
    };
    let sums = input.forward(cx, x)?.into_storage();
    let mut y = zeroed(op, sums.len() / gates)?;
    for t in (0..steps).filter(|_| batch > 0) {
        let layout = Layout {
            offset: t * all,
            shape: [batch, all][..].into(),
            strides: [(steps * all) as isize, 1][..].into(),
        };
        state = step(&View::at(&sums, &layout)?, &state)?.into_storage();
        for (y, hidden) in y.chunks_mut(steps * width).zip(state.chunks(width)) {
            y[t * width..][..width].copy_from_slice(hidden);
        }
    }
    Ok((
        Array::new(y, &[batch, steps, width])?,
        Array::new(state, &shape)?,
    ))
}
