//! Attention, as a layer.

use std::sync::Arc;

use candle_core::{D, Result, Tensor};
use candle_nn::ops::{softmax, softmax_last_dim};
use quantlane::adapter::{Layer, Spec, State, check_attention};

use super::builtin::{Builtin, spans};
use super::infer::infer;
use super::scope;
use crate::error::to_candle;

/// Attention within each sequence of a batch that has no padding. It runs on candle's operations,
/// and on [`self_attention`](crate::self_attention) once its model is quantized.
#[derive(Clone, Debug)]
pub struct Attention {
    layer: Arc<Layer<Builtin>>,
    heads: usize,
}

impl Attention {
    /// A layer with that many heads. It has no weights, and no name.
    pub fn new(heads: usize) -> Self {
        let layer = Layer::new(Spec::attention(), State::new(None, None));
        scope::with(|scope| scope.assembly.add(String::new(), layer.clone()));
        Self { layer, heads }
    }

    /// `softmax(q · kᵀ / sqrt(d)) · v`. All are `[tokens, heads * d]`, and the sequences follow each
    /// other with the given `lengths`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape), as [`self_attention`](crate::self_attention) gives it.
    pub fn forward(&self, q: &Tensor, k: &Tensor, v: &Tensor, lengths: &[usize]) -> Result<Tensor> {
        if self.layer.state().kernel.is_some() {
            return infer(
                "Attention",
                [("q", q), ("k", k), ("v", v)],
                |cx, [q, k, v]| {
                    quantlane::self_attention(
                        cx,
                        &q.view()?,
                        &k.view()?,
                        &v.view()?,
                        self.heads,
                        lengths,
                    )
                },
            );
        }
        check_attention([q, k, v].map(Tensor::dims), self.heads, lengths).map_err(to_candle)?;
        if q.elem_count() == 0 {
            return Ok(v.clone());
        }
        let (width, depth) = (q.dim(1)?, q.dim(1)? / self.heads);
        let attend = |(start, len)| {
            let heads = |x: &Tensor| {
                x.narrow(0, start, len)?
                    .reshape((len, self.heads, depth))?
                    .transpose(0, 1)?
                    .contiguous()
            };
            let scores = (heads(q)?.matmul(&heads(k)?.t()?)? / (depth as f64).sqrt())?;
            // The faster one has no gradient.
            let weights = match scores.track_op() {
                true => softmax(&scores, D::Minus1)?,
                false => softmax_last_dim(&scores)?,
            };
            weights
                .matmul(&heads(v)?)?
                .transpose(0, 1)?
                .reshape((len, width))
        };
        let sequences = spans(lengths).filter(|&(_, len)| len > 0).map(attend);
        Tensor::cat(&sequences.collect::<Result<Vec<_>>>()?, 0)
    }
}
