//! Recurrent layers. Each is two linear layers, called as their weights are, and one kernel for the gates of a step.

use candle_core::{DType, Device, IndexOp, Module, Result, Tensor};
pub use candle_nn::rnn::*;
use candle_nn::{Init, VarBuilder};
use quantlane_candle::nn::{Linear, linear_from};

use crate::inference::is_ours;
use crate::ops::sigmoid;

/// What an LSTM and a GRU share.
#[derive(Clone, Debug)]
struct Products {
    input: Linear,
    recurrent: Linear,
    width: usize,
    place: (DType, Device),
}

impl Products {
    /// Those with so many `gates`, whose tensors' names end in `suffix`. Each has its weights' start, and its bias's.
    fn new(
        [inputs, width, gates]: [usize; 3],
        suffix: &str,
        starts: [(Init, Option<Init>); 2],
        vb: VarBuilder,
    ) -> Result<Self> {
        let layer = |side: &str, inputs: usize, (weight, bias): (Init, Option<Init>)| {
            let (name, outputs) = (format!("weight_{side}_{suffix}"), gates * width);
            linear_from(inputs, outputs, bias.is_some(), vb.pp(&name), || {
                let bias = bias.map(|start| {
                    vb.get_with_hints(outputs, &format!("bias_{side}_{suffix}"), start)
                });
                Ok(candle_nn::Linear::new(
                    vb.get_with_hints((outputs, inputs), &name, weight)?,
                    bias.transpose()?,
                ))
            })
        };
        Ok(Self {
            input: layer("ih", inputs, starts[0])?,
            recurrent: layer("hh", width, starts[1])?,
            width,
            place: (vb.dtype(), vb.device().clone()),
        })
    }

    fn zeros(&self, batch: usize) -> Result<Tensor> {
        Tensor::zeros((batch, self.width), self.place.0, &self.place.1)
    }

    /// The state after each step of `x`. The input's product is one for them all.
    fn unroll<S: Clone>(
        &self,
        x: &Tensor,
        first: &S,
        step: impl Fn(&Tensor, &S) -> Result<S>,
    ) -> Result<Vec<S>> {
        let (steps, gates, mut states) = (x.dims3()?.1, self.input.forward(x)?, Vec::new());
        for t in 0..steps {
            states.push(step(&gates.i((.., t))?, states.last().unwrap_or(first))?);
        }
        Ok(states)
    }
}

/// [`candle_nn::LSTM`], which can be quantized.
#[derive(Clone, Debug)]
#[allow(clippy::upper_case_acronyms)]
pub struct LSTM(Products, LSTMConfig);

impl LSTM {
    /// As [`candle_nn::LSTM::new`].
    pub fn new(
        in_dim: usize,
        hidden_dim: usize,
        config: LSTMConfig,
        vb: VarBuilder,
    ) -> Result<Self> {
        let suffix = match config.direction {
            Direction::Forward => format!("l{}", config.layer_idx),
            Direction::Backward => format!("l{}_reverse", config.layer_idx),
        };
        let starts = [
            (config.w_ih_init, config.b_ih_init),
            (config.w_hh_init, config.b_hh_init),
        ];
        Ok(Self(
            Products::new([in_dim, hidden_dim, 4], &suffix, starts, vb)?,
            config,
        ))
    }

    /// What it was made with.
    pub fn config(&self) -> &LSTMConfig {
        &self.1
    }

    fn advance(&self, from_input: &Tensor, state: &LSTMState) -> Result<LSTMState> {
        let gates = self.0.recurrent.forward_residual(&state.h, from_input)?;
        if is_ours(&[&gates, &state.c]) {
            let both = quantlane_candle::lstm_cell(&gates, &state.c)?;
            return Ok(LSTMState::new(both.get(0)?, both.get(1)?));
        }
        let gate = |i: usize| gates.narrow(1, i * self.0.width, self.0.width);
        let cell =
            ((sigmoid(&gate(1)?)? * &state.c)? + (sigmoid(&gate(0)?)? * gate(2)?.tanh()?)?)?;
        Ok(LSTMState::new((sigmoid(&gate(3)?)? * cell.tanh()?)?, cell))
    }
}

impl RNN for LSTM {
    type State = LSTMState;

    fn zero_state(&self, batch_dim: usize) -> Result<LSTMState> {
        self.0
            .zeros(batch_dim)
            .map(|zeros| LSTMState::new(zeros.clone(), zeros))
    }

    fn step(&self, input: &Tensor, state: &LSTMState) -> Result<LSTMState> {
        self.advance(&self.0.input.forward(input)?, state)
    }

    fn seq_init(&self, input: &Tensor, init_state: &LSTMState) -> Result<Vec<LSTMState>> {
        self.0
            .unroll(input, init_state, |gates, state| self.advance(gates, state))
    }

    fn states_to_tensor(&self, states: &[LSTMState]) -> Result<Tensor> {
        Tensor::stack(&Vec::from_iter(states.iter().map(LSTMState::h)), 1)
    }
}

/// As [`candle_nn::lstm`].
pub fn lstm(in_dim: usize, hidden_dim: usize, config: LSTMConfig, vb: VarBuilder) -> Result<LSTM> {
    LSTM::new(in_dim, hidden_dim, config, vb)
}

/// [`candle_nn::GRU`], which can be quantized.
#[derive(Clone, Debug)]
#[allow(clippy::upper_case_acronyms)]
pub struct GRU(Products, GRUConfig);

impl GRU {
    /// As [`candle_nn::GRU::new`].
    pub fn new(
        in_dim: usize,
        hidden_dim: usize,
        config: GRUConfig,
        vb: VarBuilder,
    ) -> Result<Self> {
        let starts = [
            (config.w_ih_init, config.b_ih_init),
            (config.w_hh_init, config.b_hh_init),
        ];
        Ok(Self(
            Products::new([in_dim, hidden_dim, 3], "l0", starts, vb)?,
            config,
        ))
    }

    /// What it was made with.
    pub fn config(&self) -> &GRUConfig {
        &self.1
    }

    fn advance(&self, from_input: &Tensor, GRUState { h }: &GRUState) -> Result<GRUState> {
        let from_state = self.0.recurrent.forward(h)?;
        if is_ours(&[from_input, &from_state, h]) {
            return quantlane_candle::gru_cell(from_input, &from_state, h).map(|h| GRUState { h });
        }
        let gate = |all: &Tensor, i: usize| all.narrow(1, i * self.0.width, self.0.width);
        let [reset, update] =
            [0, 1].map(|i| sigmoid(&(gate(from_input, i)? + gate(&from_state, i)?)?));
        let (candidate, update) = (
            (gate(from_input, 2)? + (reset? * gate(&from_state, 2)?)?)?.tanh()?,
            update?,
        );
        Ok(GRUState {
            h: ((candidate * (1.0 - &update)?)? + (update * h)?)?,
        })
    }
}

impl RNN for GRU {
    type State = GRUState;

    fn zero_state(&self, batch_dim: usize) -> Result<GRUState> {
        self.0.zeros(batch_dim).map(|h| GRUState { h })
    }

    fn step(&self, input: &Tensor, state: &GRUState) -> Result<GRUState> {
        self.advance(&self.0.input.forward(input)?, state)
    }

    fn seq_init(&self, input: &Tensor, init_state: &GRUState) -> Result<Vec<GRUState>> {
        self.0
            .unroll(input, init_state, |gates, state| self.advance(gates, state))
    }

    /// As candle-nn's does, it lays the states side by side, as `[batch, steps * width]`.
    fn states_to_tensor(&self, states: &[GRUState]) -> Result<Tensor> {
        Tensor::cat(&Vec::from_iter(states.iter().map(GRUState::h)), 1)
    }
}

/// As [`candle_nn::gru`].
pub fn gru(in_dim: usize, hidden_dim: usize, config: GRUConfig, vb: VarBuilder) -> Result<GRU> {
    GRU::new(in_dim, hidden_dim, config, vb)
}
