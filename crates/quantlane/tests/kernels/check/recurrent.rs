//! The cells against f64, and whole sequences against their steps.

use fastrand::Rng;
use quantlane::{Array, Context, QLinear, View};

use super::transformer::{assert_close_everywhere, moderate, wide};
use super::wrappers::weights;
use crate::support::{assert_array, packed};

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn cells(rng: &mut Rng, shape: &[usize]) {
    let (rows, width) = (shape.len() % 4, shape.iter().sum::<usize>() % 300);
    let [four, input, recurrent, state] =
        [4, 3, 3, 1].map(|gates| moderate(rng, &[rows, gates * width], 4.0));
    let ([fours, inputs, recurrents, states], all) = (
        [&four, &input, &recurrent, &state].map(wide),
        0..rows * width,
    );
    let gate = |values: &[f64], i: usize, gate: usize| {
        values[i / width * (values.len() / rows) + gate * width + i % width]
    };

    let cells = Vec::from_iter(all.clone().map(|i| {
        sigmoid(gate(&fours, i, 1)) * states[i]
            + sigmoid(gate(&fours, i, 0)) * gate(&fours, i, 2).tanh()
    }));
    let hidden = Vec::from_iter(
        all.clone()
            .map(|i| sigmoid(gate(&fours, i, 3)) * cells[i].tanh()),
    );
    assert_close_everywhere(&[2, rows, width], &[hidden, cells].concat(), 2e-6, |cx| {
        quantlane::lstm_cell(cx, &four.view(), &state.view())
    });

    let hidden = Vec::from_iter(all.map(|i| {
        let [reset, update] =
            [0, 1].map(|own| sigmoid(gate(&inputs, i, own) + gate(&recurrents, i, own)));
        (gate(&inputs, i, 2) + reset * gate(&recurrents, i, 2)).tanh() * (1.0 - update)
            + update * states[i]
    }));
    assert_close_everywhere(&[rows, width], &hidden, 2e-6, |cx| {
        quantlane::gru_cell(cx, &input.view(), &recurrent.view(), &state.view())
    });
}

pub fn sequences(rng: &mut Rng, shape: &[usize]) {
    let (is_lstm, rows, steps) = (rng.bool(), shape.len() % 3, shape.iter().sum::<usize>() % 6);
    let (inputs, width, gates) = (rng.usize(1..20), rng.usize(1..20), 3 + usize::from(is_lstm));
    let state_shape = &[2, rows, width][usize::from(!is_lstm)..];
    let (x, first) = (
        moderate(rng, &[rows, steps, inputs], 2.0),
        rng.bool().then(|| moderate(rng, state_shape, 1.0)),
    );
    let matrices = [inputs, width].map(|inputs| weights(rng, &[gates * width, inputs]));
    let pack = |cx: &Context| {
        Ok([
            QLinear::new(cx, &matrices[0])?,
            QLinear::new(cx, &matrices[1])?,
        ])
    };

    let (cx, values, len) = (Context::new().unwrap(), x.values(), rows * width);
    let [input, recurrent] = pack(&cx).unwrap();
    let mut state = first
        .as_ref()
        .map_or(vec![0.0; state_shape.iter().product()], |first| {
            first.values()
        });
    let mut expected = vec![0.0; steps * len];
    for step in (0..steps).filter(|_| rows > 0) {
        let x = View::strided(
            &values,
            step * inputs,
            &[rows, inputs],
            &[(steps * inputs) as isize, 1],
        )
        .unwrap();
        let (from_input, part) = (input.forward(&cx, &x).unwrap(), |i: usize| {
            View::new(&state[i * len..][..len], &[rows, width]).unwrap()
        });
        let next = match is_lstm {
            true => quantlane::lstm_cell(
                &cx,
                &recurrent
                    .forward_residual(&cx, &part(0), &from_input.view())
                    .unwrap()
                    .view(),
                &part(1),
            ),
            false => quantlane::gru_cell(
                &cx,
                &from_input.view(),
                &recurrent.forward(&cx, &part(0)).unwrap().view(),
                &part(0),
            ),
        };
        state = next.map(Array::into_vec).unwrap();
        (0..len).for_each(|i| expected[(i / width * steps + step) * width + i % width] = state[i]);
    }
    for (cx, [input, recurrent]) in packed(pack) {
        let run = if is_lstm {
            quantlane::lstm
        } else {
            quantlane::gru
        };
        let (y, last) = run(
            &cx,
            &x.view(),
            &input,
            &recurrent,
            first.as_ref().map(|first| first.view()).as_ref(),
        )
        .unwrap();
        assert_array(y, &[rows, steps, width], &expected);
        assert_array(last, state_shape, &state);
    }
}
