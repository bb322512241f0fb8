//! Attention, as a layer.

use std::sync::Arc;

use candle_core::{Result, Tensor};
use quantlane::AttentionOptions;
use quantlane_model::{AttentionConfig, Kind, Layer};

use super::builtin::Builtin;
use super::scope;
use crate::backend::Candle;
use crate::error::lift;

/// Attention within each sequence of a batch that has no padding. It runs on candle's operations, and
/// on [`attention`](crate::attention) once its model is quantized: in integers, unless the pattern
/// `attention` is kept in float.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::nn::{Attention, AttentionCache};
/// use quantlane_candle::{AttentionOptions, Rope};
///
/// let options = AttentionOptions::new(4).with_key_heads(2).with_causal(true);
/// let layer = Attention::from_options(options).with_rope(Rope::new(8, 10_000.0)?);
/// let mut cache = AttentionCache::new();
/// for tokens in [5, 1, 1] {
///     let [q, k, v] = [32, 16, 16].map(|width| Tensor::randn(0f32, 1.0, (tokens, width), &Device::Cpu));
///     assert_eq!(layer.forward_cached(&q?, &k?, &v?, &mut cache)?.dims(), [tokens, 32]);
/// }
/// assert_eq!(cache.len(), 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Attention {
    layer: Arc<Layer<Builtin>>,
    config: AttentionConfig,
}

impl Attention {
    /// Attention that may be causal, or have fewer key heads or its own scale.
    pub fn from_options(options: AttentionOptions) -> Self {
        Self {
            layer: scope::stateless(Kind::Attention),
            config: AttentionConfig {
                options,
                rope: None,
            },
        }
    }

    quantlane_model::attention_methods!(Candle, layer, &Tensor, &Tensor, Tensor);
}

quantlane_model::attention_cache!(Tensor);

fn owned(x: &Tensor) -> Tensor {
    x.clone()
}
