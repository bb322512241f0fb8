//! The keys and values that a decoder has seen.

use std::cell::RefCell;

use burn::tensor::Tensor;
use quantlane::{AttentionOptions, Result};

use crate::ops::attention::attend;

/// [`attention`](crate::attention) over one sequence that grows. It appends keys and values in place,
/// and a token has the same bits whether it came with others or alone.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{AttentionOptions, KvCache};
///
/// let row = |value: f32| Tensor::<2>::from_data([[value]], &Device::flex());
/// let mut cache = KvCache::new(AttentionOptions::new(1).with_causal(true));
/// cache.attend(row(0.), row(0.), row(1.), None)?;
/// let y = cache.attend(row(0.), row(0.), row(3.), None)?;
/// assert_eq!((y.into_data(), cache.len()), ([[2f32]].into(), 2));
/// # Ok::<(), quantlane_burn::Error>(())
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
        q: Tensor<2>,
        k: Tensor<2>,
        v: Tensor<2>,
        bias: Option<Tensor<3>>,
    ) -> Result<Tensor<2>> {
        let (held, cache) = (self.len(), RefCell::new(&mut self.0));
        attend("KvCache", [q, k, v], bias, |cx, [q, k, v], bias| {
            cache.borrow_mut().attend(cx, q, k, v, bias)
        })
        .inspect_err(|_| cache.borrow_mut().truncate(held))
    }

    quantlane_model::cache_methods!();

    /// The memory that it takes.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes()
    }
}
