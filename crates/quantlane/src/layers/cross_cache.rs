//! The keys and values that every step of a decoder attends to.

use std::fmt;
use std::sync::Arc;

use crate::array::Array;
use crate::context::Context;
use crate::error::Result;
use crate::ops::batched_attention::{AttentionMask, batched_attention, keys_by_head};
use crate::ops::general_attention::AttentionOptions;
use crate::to_vec::to_vec;
use crate::view::View;

const OP: &str = "CrossAttentionCache";

/// An encoder's keys and values, laid out once as [`batched_attention`] reads them fastest. Clones share them,
/// so each beam of a search may have one.
///
/// ```
/// use quantlane::{AttentionOptions, Context, CrossAttentionCache, View};
///
/// let (cx, k, v) = (Context::new()?, View::new(&[0.0f32; 2], &[1, 2, 1])?, View::new(&[1.0f32, 3.0], &[1, 2, 1])?);
/// let cache = CrossAttentionCache::new(&cx, &k, &v, AttentionOptions::new(1))?;
/// assert_eq!(cache.attend(&cx, &View::new(&[5.0f32; 3], &[3, 1, 1])?, None)?.into_vec(), [2.0; 3]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct CrossAttentionCache {
    /// `[batch, heads, tokens, depth]`, each.
    held: Arc<[Array<f32>; 2]>,
    options: AttentionOptions,
}

impl CrossAttentionCache {
    /// One that holds a copy of `k` and `v`.
    ///
    /// # Errors
    /// As [`batched_attention`].
    pub fn new(
        cx: &Context,
        k: &View<f32>,
        v: &View<f32>,
        options: AttentionOptions,
    ) -> Result<Self> {
        let [k, v] =
            keys_by_head([k, v], options)?.map(|x| Array::new(to_vec(cx, OP, &x)?, x.shape()));
        Ok(Self {
            held: Arc::new([k?, v?]),
            options,
        })
    }

    /// [`batched_attention`] of `q` to what it holds, with the same bits.
    ///
    /// # Errors
    /// As that.
    pub fn attend(
        &self,
        cx: &Context,
        q: &View<f32>,
        mask: Option<&AttentionMask<View<u8>, View<f32>>>,
    ) -> Result<Array<f32>> {
        batched_attention(
            cx,
            q,
            &self.held[0].view(),
            &self.held[1].view(),
            mask,
            self.options,
        )
    }

    /// The options that it was made with.
    pub fn options(&self) -> AttentionOptions {
        self.options
    }

    /// The memory that it takes.
    pub fn size_in_bytes(&self) -> usize {
        self.held
            .iter()
            .map(|x| x.shape().iter().product::<usize>() * size_of::<f32>())
            .sum()
    }
}

impl fmt::Debug for CrossAttentionCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("shape", &self.held[0].shape())
            .field("options", &self.options)
            .finish()
    }
}
