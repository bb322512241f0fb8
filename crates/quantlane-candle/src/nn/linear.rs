//! Linear layers.

use candle_core::{D, Module, Result, Tensor};
use candle_nn::VarBuilder;
use quantlane::{Activation, ErrorKind};

use super::builtin::{Builtin, Form, spans};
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
        let table = scope::with(|scope| scope.table(&weight).cloned()).flatten();
        if let (Some((_, table)), None) = (table, &bias) {
            return Self {
                handle: table.into(),
            };
        }
        let outputs = weight.dims().first().copied().unwrap_or(0);
        Self {
            handle: Handle::new(Form::Linear(vec![outputs]), weight, bias),
        }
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
    linear_with_activation(in_dim, out_dim, bias, Activation::None, vb)
}

/// [`linear_b`], followed by `activation`. In int8 the two are one pass.
pub fn linear_with_activation(
    in_dim: usize,
    out_dim: usize,
    bias: bool,
    activation: Activation,
    vb: VarBuilder,
) -> Result<Linear> {
    let float = || {
        Ok(Builtin::Linear(vec![candle_nn::linear_b(
            in_dim,
            out_dim,
            bias,
            vb.clone(),
        )?]))
    };
    let (form, shape) = (Form::Linear(vec![out_dim]), [out_dim, in_dim]);
    Ok(Linear {
        handle: Handle::fetch(&vb, form, (&shape, bias), activation, float)?,
    })
}

/// `N` linear layers that read one input, such as attention's query, key and value. In int8 they
/// are one layer, which quantizes that input once.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use quantlane_candle::nn::{VarBuilder, fused_linear};
///
/// let vb = VarBuilder::zeros(DType::F32, &Device::Cpu);
/// let qkv = fused_linear(64, [("query", 64), ("key", 16), ("value", 16)], true, vb.pp("attention"))?;
/// let [q, k, v] = qkv.forward(&Tensor::ones((5, 64), DType::F32, &Device::Cpu)?)?;
/// assert_eq!([q.dims(), k.dims(), v.dims()], [[5, 64], [5, 16], [5, 16]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct FusedLinear<const N: usize> {
    handle: Handle,
    outputs: [usize; N],
}

impl<const N: usize> FusedLinear<N> {
    /// The result of each part. In int8 they are views of one tensor, and so are not contiguous.
    ///
    /// # Errors
    /// If `x` does not fit the weights.
    pub fn forward(&self, x: &Tensor) -> Result<[Tensor; N]> {
        let results: Result<Vec<_>> =
            self.handle
                .layer
                .call(|state| match (&state.kernel, &state.float) {
                    (None, Some(Builtin::Linear(parts))) => {
                        parts.iter().map(|part| part.forward(x)).collect()
                    }
                    _ => {
                        let y = self.handle.on_kernel("FusedLinear", state, x, None)?;
                        spans(&self.outputs)
                            .map(|(start, len)| y.narrow(D::Minus1, start, len))
                            .collect()
                    }
                });
        Ok(results?.try_into().expect("there are N parts"))
    }
}

/// The [`linear_b`] layers with these names under `vb`, and these outputs. To a quantizer they are
/// one layer, whose name is the prefix of `vb`.
pub fn fused_linear<const N: usize>(
    in_dim: usize,
    parts: [(&str, usize); N],
    bias: bool,
    vb: VarBuilder,
) -> Result<FusedLinear<N>> {
    if N == 0 {
        return Err(refusal(
            ErrorKind::Argument,
            "FusedLinear",
            "it has no parts",
        ));
    }
    let part = |&(name, out_dim)| candle_nn::linear_b(in_dim, out_dim, bias, vb.pp(name));
    let float = || {
        parts
            .iter()
            .map(part)
            .collect::<Result<_>>()
            .map(Builtin::Linear)
    };
    let outputs = parts.map(|(_, out_dim)| out_dim);
    let form = Form::Linear(outputs.to_vec());
    let spec = form.spec(&[outputs.iter().sum(), in_dim], bias, Activation::None);
    Ok(FusedLinear {
        handle: Handle::request(&vb, spec, form, false, float)?,
        outputs,
    })
}
