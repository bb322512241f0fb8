//! Attention, as a layer.

use std::convert::identity as owned;

use burn::tensor::Tensor;
use quantlane::{AttentionOptions, Result};
use quantlane_model::{AttentionConfig, Kind, Spec};

use super::handle::{Handle, module};
use crate::backend::Burn;
use crate::error::lift;

/// Attention within each sequence of a batch that has no padding. It runs on Burn's operations, and on
/// [`attention`](crate::attention) once its model is quantized: in integers, unless the pattern
/// `attention` is kept in float.
///
/// ```
/// use burn::tensor::{Device, Distribution, Tensor};
/// use quantlane_burn::nn::{Attention, AttentionCache};
/// use quantlane_burn::{AttentionOptions, Rope};
///
/// let options = AttentionOptions::new(4).with_key_heads(2).with_causal(true);
/// let layer = Attention::from_options(options).with_rope(Rope::new(8, 10_000.0)?);
/// let mut cache = AttentionCache::new();
/// for tokens in [5, 1, 1] {
///     let random = |width| Tensor::random([tokens, width], Distribution::Default, &Device::flex());
///     assert_eq!(layer.forward_cached(random(32), random(16), random(16), &mut cache)?.dims(), [tokens, 32]);
/// }
/// assert_eq!(cache.len(), 7);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Attention {
    handle: Handle,
    config: AttentionConfig,
}

module!(Attention);

impl Attention {
    /// Attention that may be causal, or have fewer key heads or its own scale.
    pub fn from_options(options: AttentionOptions) -> Self {
        Self {
            handle: Handle::new(Spec::weightless(Kind::Attention), None),
            config: AttentionConfig {
                options,
                rope: None,
            },
        }
    }

    quantlane_model::attention_methods!(Burn<2>, handle.layer, Tensor<2>, Tensor<3>, Tensor<2>);
}

quantlane_model::attention_cache!(Tensor<2>);
