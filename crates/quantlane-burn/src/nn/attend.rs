//! Attention, as a layer.

use burn::tensor::Tensor;
use burn::tensor::module::attention;
use quantlane::Result;
use quantlane::adapter::{Spec, check_attention};

use super::handle::{Handle, in_f32, module};
use crate::layers::weights::single;
use crate::ops::transformer::self_attention;

/// Attention within each sequence of a batch that has no padding. It runs on Burn's own, and on
/// [`self_attention`] once its model is quantized.
#[derive(Clone, Debug)]
pub struct Attention {
    handle: Handle,
    heads: usize,
}

module!(Attention);

impl Attention {
    /// A layer with that many heads. It has no weights, and no name.
    pub fn new(heads: usize) -> Self {
        Self {
            handle: Handle::new(Spec::attention(), None),
            heads,
        }
    }

    /// `softmax(q · kᵀ / sqrt(d)) · v`. All are `[tokens, heads * d]`, and the sequences follow each
    /// other with the given `lengths`.
    ///
    /// # Errors
    /// As [`self_attention`].
    pub fn forward(
        &self,
        q: Tensor<2>,
        k: Tensor<2>,
        v: Tensor<2>,
        lengths: &[usize],
    ) -> Result<Tensor<2>> {
        if self.handle.layer.state().kernel.is_some() {
            return in_f32(q, |q| {
                self_attention(q, single(k), single(v), self.heads, lengths)
            });
        }
        let [tokens, width] = q.dims();
        check_attention([&q.dims(), &k.dims(), &v.dims()], self.heads, lengths)?;
        if tokens == 0 || width == 0 {
            return Ok(v);
        }
        let mut end = 0;
        let sequences = lengths.iter().filter(|&&len| len > 0).map(|&len| {
            end += len;
            let [q, k, v] = [&q, &k, &v].map(|x| {
                let rows = x.clone().narrow(0, end - len, len);
                rows.reshape([1, len, self.heads, width / self.heads])
                    .swap_dims(1, 2)
            });
            attention(q, k, v, None, None, Default::default())
                .swap_dims(1, 2)
                .reshape([len, width])
        });
        Ok(Tensor::cat(sequences.collect(), 0))
    }
}
