//! The group norm.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Init, VarBuilder};
use quantlane_candle::Activation;

use crate::inference::is_ours;

/// [`candle_nn::GroupNorm`], on Quantlane's kernel.
#[derive(Clone, Debug)]
pub struct GroupNorm {
    theirs: candle_nn::GroupNorm,
    weight: Tensor,
    bias: Tensor,
    groups: usize,
    eps: f64,
}

impl GroupNorm {
    /// As [`candle_nn::GroupNorm::new`].
    pub fn new(
        weight: Tensor,
        bias: Tensor,
        num_channels: usize,
        num_groups: usize,
        eps: f64,
    ) -> Result<Self> {
        let theirs =
            candle_nn::GroupNorm::new(weight.clone(), bias.clone(), num_channels, num_groups, eps)?;
        Ok(Self {
            theirs,
            weight,
            bias,
            groups: num_groups,
            eps,
        })
    }
}

impl Module for GroupNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if x.rank() < 3 || !is_ours(&[x, &self.weight, &self.bias]) {
            return self.theirs.forward(x);
        }
        let (weight, bias) = (self.weight.flatten_all()?, self.bias.flatten_all()?);
        quantlane_candle::group_norm(x, self.groups, &weight, &bias, self.eps, Activation::None)?
            .contiguous()
    }
}

/// As [`candle_nn::group_norm()`].
pub fn group_norm(
    num_groups: usize,
    num_channels: usize,
    eps: f64,
    vb: VarBuilder,
) -> Result<GroupNorm> {
    let [weight, bias] = [("weight", 1.0), ("bias", 0.0)]
        .map(|(name, start)| vb.get_with_hints(num_channels, name, Init::Const(start)));
    GroupNorm::new(weight?, bias?, num_channels, num_groups, eps)
}
