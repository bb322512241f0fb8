//! The keys and values that a decoder has seen.

use std::cell::RefCell;

use candle_core::{Result, Tensor};
use quantlane::AttentionOptions;

use crate::ops::attention::attend;

/// [`attention`](crate::attention) over one sequence that grows. It appends keys and values in place,
/// and a token has the same bits whether it came with others or alone.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{AttentionOptions, KvCache};
///
/// let row = |value: f32| Tensor::new(&[[value]], &Device::Cpu);
/// let mut cache = KvCache::new(AttentionOptions::new(1).with_causal(true));
/// cache.attend(&row(0.)?, &row(0.)?, &row(1.)?, None)?;
/// let y = cache.attend(&row(0.)?, &row(0.)?, &row(3.)?, None)?;
/// assert_eq!((y.to_vec2::<f32>()?, cache.len()), (vec![vec![2.0]], 2));
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct KvCache(quantlane::KvCache);

impl KvCache {
    /// An empty cache. The first call sets the widths of its keys and values.
    pub fn new(options: AttentionOptions) -> Self {
        Self(quantlane::KvCache::new(options))
    }

    /// Appends `k` and `v`, which may have no rows, and attends to all that it then holds.
    ///
    /// # Errors
    /// As [`attention`](crate::attention), and [`Shape`](crate::ErrorKind::Shape) if a width is not
    /// that of the earlier keys or values. The cache then holds what it held.
    pub fn attend(
        &mut self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let cache = RefCell::new(&mut self.0);
        attend("KvCache", [q, k, v], bias, |cx, [q, k, v], bias| {
            cache.borrow_mut().attend(cx, q, k, v, bias)
        })
    }

    quantlane_model::cache_methods!();

    /// The memory that it takes.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }
}
