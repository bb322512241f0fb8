//! What one step of an LSTM or a GRU does after its products. The gates are in PyTorch's order.

use crate::activation::Activation::{Sigmoid, Tanh};
use crate::array::Array;
use crate::buffer::zeroed;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::simd::dispatch;
use crate::to_vec::{as_slice, to_vec};
use crate::view::View;

/// The next state of an LSTM, as `[2, n, width]`: the hidden one, then the cell's.
///
/// `gates` is `[n, 4 * width]`: the sums of the input, forget, candidate and output gates. `cell` is
/// `[n, width]`, and becomes `sigmoid(f) * cell + sigmoid(i) * tanh(g)`. The hidden state is
/// `sigmoid(o) * tanh` of that.
///
/// ```
/// use quantlane::{Context, View};
///
/// let (gates, cell) = (View::new(&[0.0f32; 4], &[1, 4])?, View::new(&[40.0f32], &[1, 1])?);
/// assert_eq!(quantlane::lstm_cell(&Context::new()?, &gates, &cell)?.into_vec(), [0.5, 20.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) unless the shapes are those, and
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn lstm_cell(cx: &Context, gates: &View<f32>, cell: &View<f32>) -> Result<Array<f32>> {
    let (op, level) = ("lstm_cell", cx.level());
    let [rows, width] = check(op, 4, gates, cell)?;
    let (mut gates, old, mut state) = (
        to_vec(cx, op, gates)?,
        as_slice(cx, op, cell)?,
        zeroed(op, 2 * rows * width)?,
    );
    let (hidden, cell) = state.split_at_mut(rows * width);
    for row in (0..rows).filter(|_| width > 0) {
        let gates = &mut gates[4 * row * width..][..4 * width];
        let ((i_f, g_o), own) = (
            gates.split_at_mut(2 * width),
            row * width..(row + 1) * width,
        );
        let (g, o) = g_o.split_at_mut(width);
        Sigmoid.apply_to_run(level, i_f);
        Tanh.apply_to_run(level, g);
        Sigmoid.apply_to_run(level, o);
        let ((i, f), old, cell, hidden) = (
            i_f.split_at(width),
            &old[own.clone()],
            &mut cell[own.clone()],
            &mut hidden[own],
        );
        dispatch!(level, _simd => (0..width).for_each(|j| cell[j] = f[j] * old[j] + i[j] * g[j]));
        hidden.copy_from_slice(cell);
        Tanh.apply_to_run(level, hidden);
        hidden
            .iter_mut()
            .zip(o)
            .for_each(|(hidden, o)| *hidden *= *o);
    }
    Array::new(state, &[2, rows, width])
}

/// The next `hidden` state of a GRU, which is `[n, width]`.
///
/// `input` and `recurrent` are `[n, 3 * width]`: each product's share of the reset, update and candidate
/// gates. With `r` and `z` the sigmoids of the first two sums, the state becomes
/// `tanh(input_n + r * recurrent_n) * (1 - z) + z * hidden`.
///
/// ```
/// use quantlane::{Context, View};
///
/// let (gates, hidden) = (View::new(&[0.0f32; 3], &[1, 3])?, View::new(&[4.0f32], &[1, 1])?);
/// assert_eq!(quantlane::gru_cell(&Context::new()?, &gates, &gates, &hidden)?.into_vec(), [2.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// As [`lstm_cell`].
pub fn gru_cell(
    cx: &Context,
    input: &View<f32>,
    recurrent: &View<f32>,
    hidden: &View<f32>,
) -> Result<Array<f32>> {
    let (op, level) = ("gru_cell", cx.level());
    let [rows, width] = check(op, 3, input, hidden).and(check(op, 3, recurrent, hidden))?;
    let (mut gates, recurrent, mut state) = (
        to_vec(cx, op, input)?,
        as_slice(cx, op, recurrent)?,
        to_vec(cx, op, hidden)?,
    );
    for row in (0..rows).filter(|_| width > 0) {
        let (r_z, n) = gates[3 * row * width..][..3 * width].split_at_mut(2 * width);
        let (recurrent, hidden) = (
            &recurrent[3 * row * width..][..3 * width],
            &mut state[row * width..][..width],
        );
        r_z.iter_mut()
            .zip(recurrent)
            .for_each(|(sum, term)| *sum += term);
        Sigmoid.apply_to_run(level, r_z);
        let ((r, z), recurrent) = (r_z.split_at(width), &recurrent[2 * width..]);
        (0..width).for_each(|j| n[j] += r[j] * recurrent[j]);
        Tanh.apply_to_run(level, n);
        dispatch!(level, _simd => (0..width).for_each(|j| hidden[j] = n[j] * (1.0 - z[j]) + z[j] * hidden[j]));
    }
    Array::new(state, &[rows, width])
}

fn check(
    op: &'static str,
    count: usize,
    gates: &View<f32>,
    state: &View<f32>,
) -> Result<[usize; 2]> {
    match (gates.shape(), state.shape()) {
        (&[n, all], &[rows, width]) if n == rows && Some(all) == width.checked_mul(count) => {
            Ok([rows, width])
        }
        (gates, state) => bail!(
            Shape,
            op,
            "the gates have shape {gates:?} and the state {state:?}, not [n, {count} * width] and [n, width]"
        ),
    }
}
