//! Linear layers.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
use quantlane::{Activation, ErrorKind};

use super::builtin::{Builtin, Form};
use super::handle::{Handle, accessors};
use super::scope;
use crate::error::refusal;

/// [`candle_nn::Linear`], which can be quantized.
#[derive(Clone, Debug)]
pub struct Linear {
    handle: Handle,
}

impl Linear {
    /// A layer with `weight`, shaped `[out, in]`. [`Quantizer::build`](crate::Quantizer::build) says
    /// what it is called.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        let table = scope::with(|scope| {
            let table = scope
                .ledger
                .table(&weight)
                .filter(|_| bias.is_none())?
                .1
                .clone();
            scope.ledger.take_over(&weight);
            Some(table)
        });
        if let Some(table) = table.flatten() {
            return Self {
                handle: table.into(),
            };
        }
        let outputs = weight.dims().first().copied().unwrap_or(0);
        Self {
            handle: Handle::new(Form::Linear(vec![outputs]), weight, bias),
        }
    }

    pub(super) fn fetch(
        in_dim: usize,
        out_dim: usize,
        bias: bool,
        activation: Activation,
        vb: VarBuilder,
    ) -> Result<Self> {
        let float = || {
            Ok(Builtin::Linear(vec![candle_nn::linear_b(
                in_dim,
                out_dim,
                bias,
                vb.clone(),
            )?]))
        };
        let (form, shape) = (Form::Linear(vec![out_dim]), [out_dim, in_dim]);
        Ok(Self {
            handle: Handle::fetch(&vb, form, (&shape, bias), activation, float)?,
        })
    }

    accessors!();

    /// `forward`, with `residual` added before any activation. In int8 that is one pass.
    ///
    /// # Errors
    /// If `x` does not fit the weights, or `residual` is not shaped like the result.
    pub fn forward_residual(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.handle.forward("Linear", x, Some(residual))
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.handle.forward("Linear", x, None)
    }
}

/// A layer whose tensors a checkpoint calls something other than `weight` and `bias`, as it does an LSTM's. `fetch`
/// gets those, unless the layer comes from a file. It is called by the prefix of `name`.
///
/// # Errors
/// Those of `fetch`, and [`Shape`](crate::ErrorKind::Shape) if its layer is not of these sizes.
pub fn linear_from(
    in_dim: usize,
    out_dim: usize,
    bias: bool,
    name: VarBuilder,
    fetch: impl FnOnce() -> Result<candle_nn::Linear>,
) -> Result<Linear> {
    let (form, shape) = (Form::Linear(vec![out_dim]), [out_dim, in_dim]);
    let float = || match fetch()? {
        own if own.weight().dims() == shape && own.bias().is_some() == bias => {
            Ok(Builtin::Linear(vec![own]))
        }
        own => Err(refusal(
            ErrorKind::Shape,
            "linear_from",
            format_args!(
                "the weights have shape {:?} and not {shape:?}, or the bias differs",
                own.weight().dims()
            ),
        )),
    };
    Handle::fetch(&name, form, (&shape, bias), Activation::None, float)
        .map(|handle| Linear { handle })
}

/// As [`candle_nn::linear()`].
pub fn linear(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, true, vb)
}

/// As [`candle_nn::linear_no_bias`].
pub fn linear_no_bias(in_dim: usize, out_dim: usize, vb: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, false, vb)
}

/// As [`candle_nn::linear_b`].
pub fn linear_b(in_dim: usize, out_dim: usize, bias: bool, vb: VarBuilder) -> Result<Linear> {
    Linear::fetch(in_dim, out_dim, bias, Activation::None, vb)
}
