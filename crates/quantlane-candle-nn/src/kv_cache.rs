//! Caches of keys and values.
//!
//! [`Cache`] and [`KvCache`] append in place, as candle-nn's do. There a clone shares that buffer, so the beams of a
//! search write over each other. Here a cache that is shared takes a copy before it writes.

use std::ops::Deref;
use std::sync::Arc;

use candle_core::{Result, Tensor};
pub use candle_nn::kv_cache::*;

/// [`candle_nn::kv_cache::Cache`], whose clones go their own ways.
#[derive(Clone, Debug)]
pub struct Cache {
    held: Arc<candle_nn::kv_cache::Cache>,
    /// The tokens that it grows by.
    step: usize,
}

impl Cache {
    /// As [`candle_nn::kv_cache::Cache::new`].
    pub fn new(dim: usize, max_seq_len: usize) -> Self {
        Self {
            held: Arc::new(candle_nn::kv_cache::Cache::new(dim, max_seq_len)),
            step: max_seq_len,
        }
    }

    /// Forgets all that it holds.
    pub fn reset(&mut self) {
        Arc::make_mut(&mut self.held).reset();
    }

    /// As [`candle_nn::kv_cache::Cache::append`].
    pub fn append(&mut self, src: &Tensor) -> Result<()> {
        if Arc::strong_count(&self.held) > 1
            && let Some(shared) = self.current_data()?
        {
            let mut own = candle_nn::kv_cache::Cache::new(self.dim(), self.step);
            own.append(&shared.contiguous()?)?;
            self.held = Arc::new(own);
        }
        Arc::make_mut(&mut self.held).append(src)
    }
}

impl Deref for Cache {
    type Target = candle_nn::kv_cache::Cache;

    fn deref(&self) -> &Self::Target {
        &self.held
    }
}

/// [`candle_nn::kv_cache::KvCache`], whose clones go their own ways.
#[derive(Clone, Debug)]
pub struct KvCache([Cache; 2]);

impl KvCache {
    /// As [`candle_nn::kv_cache::KvCache::new`].
    pub fn new(dim: usize, max_seq_len: usize) -> Self {
        Self([(); 2].map(|()| Cache::new(dim, max_seq_len)))
    }

    /// That of the keys.
    pub fn k_cache(&self) -> &Cache {
        &self.0[0]
    }

    /// That of the values.
    pub fn v_cache(&self) -> &Cache {
        &self.0[1]
    }

    /// That of the keys, to change.
    pub fn k_cache_mut(&mut self) -> &mut Cache {
        &mut self.0[0]
    }

    /// That of the values, to change.
    pub fn v_cache_mut(&mut self) -> &mut Cache {
        &mut self.0[1]
    }

    /// The keys so far, if there has been a call.
    pub fn k(&self) -> Result<Option<Tensor>> {
        self.0[0].current_data()
    }

    /// The values so far, if there has been a call.
    pub fn v(&self) -> Result<Option<Tensor>> {
        self.0[1].current_data()
    }

    /// Appends `k` and `v`, and gives all the keys and values.
    pub fn append(&mut self, k: &Tensor, v: &Tensor) -> Result<(Tensor, Tensor)> {
        let extend = |cache: &mut Cache, new| {
            cache
                .append(new)
                .and_then(|()| Ok(cache.current_data()?.expect("it has just been given some")))
        };
        Ok((extend(&mut self.0[0], k)?, extend(&mut self.0[1], v)?))
    }

    /// The tokens that it holds.
    pub fn current_seq_len(&self) -> usize {
        self.0[0].current_seq_len()
    }

    /// Forgets them.
    pub fn reset(&mut self) {
        self.0.iter_mut().for_each(Cache::reset);
    }
}
