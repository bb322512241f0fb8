//! Linear layers that candle-nn lacks, which do two things in one pass.

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;
use quantlane::{Activation, ErrorKind};

use super::builtin::{Builtin, Form, linear};
use super::handle::{Handle, needs};
use super::linear::Linear;
use crate::backend::Candle;
use crate::error::{lift, refusal};

/// [`linear_b`](super::linear_b), followed by `activation`. In int8 the two are one pass.
pub fn linear_with_activation(
    in_dim: usize,
    out_dim: usize,
    bias: bool,
    activation: Activation,
    vb: VarBuilder,
) -> Result<Linear> {
    Linear::fetch(in_dim, out_dim, bias, activation, vb)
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
}

impl<const N: usize> FusedLinear<N> {
    /// The result of each part. In int8 they are views of one tensor, and so are not contiguous.
    ///
    /// # Errors
    /// If `x` does not fit the weights.
    pub fn forward(&self, x: &Tensor) -> Result<[Tensor; N]> {
        lift(self.handle.layer.forward_parts::<Candle, N>(
            x.clone(),
            |float, part, x| match float {
                Builtin::Linear(parts) => Ok(linear(&parts[part], &x)?),
                _ => unreachable!("a layer keeps its kind"),
            },
        ))
    }
}

/// The [`linear_b`](super::linear_b) layers with these names under `vb`, and these outputs. To a quantizer they are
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
    let mut spec = form.spec(&[outputs.iter().sum(), in_dim], bias, Activation::None);
    spec.parts = outputs.to_vec();
    let tensors = &["weight", "bias"][..1 + usize::from(bias)];
    let needs = parts
        .iter()
        .flat_map(|(name, _)| needs(&vb.pp(name), tensors));
    let names = (
        parts.map(|(name, _)| name.to_owned()).into(),
        needs.collect(),
    );
    Ok(FusedLinear {
        handle: Handle::request(&vb, spec, form, names, float)?,
    })
}
