//! Attention on candle's own operations.

use candle_core::{D, Result, Tensor};
use candle_nn::ops::{softmax, softmax_last_dim};
use quantlane::{Array, View};
use quantlane_model::{AttentionConfig, Backend, RopeTables, Sequences};

use super::{Candle, Outcome, for_product, refusing_backward};
use crate::custom_op::lend;
use crate::error::to_candle;
use crate::halves::single;

impl Sequences for Candle {
    type Bias = Tensor;

    fn bias_shape(bias: &Tensor) -> Vec<usize> {
        bias.dims().to_vec()
    }

    fn with_bias(
        op: &'static str,
        bias: &Tensor,
        run: impl Fn(&View<f32>) -> Outcome<Tensor>,
    ) -> Outcome<Tensor> {
        let y = lend(op, &[("bias", &single(&bias.detach())?)], |bias| {
            Ok(run(&bias[0].view().map_err(to_candle)?)?)
        })?;
        if !bias.track_op() {
            return Ok(y);
        }
        let values = Array::new(Self::read(&y, |cx, y| y.to_vec(cx))?, y.dims())?;
        Ok(refusing_backward(op, values, bias)?.to_dtype(y.dtype())?)
    }

    fn rotate(x: Tensor, tables: RopeTables) -> Outcome<Tensor> {
        Ok(rotate(&x, tables)?)
    }

    fn attend(
        config: &AttentionConfig,
        operands: [Tensor; 3],
        bias: Option<&Tensor>,
    ) -> Outcome<Tensor> {
        Ok(attend(config, operands.each_ref(), bias)?)
    }
}

fn rotate(x: &Tensor, RopeTables { cos, sin, partners }: RopeTables) -> Result<Tensor> {
    let (tokens, width) = x.dims2()?;
    let depth = partners.len();
    let table =
        |values| Tensor::from_vec(values, (tokens, 1, depth), x.device())?.to_dtype(x.dtype());
    let heads = x.reshape((tokens, width / depth, depth))?.contiguous()?;
    let partners = heads.index_select(&Tensor::new(partners, x.device())?, 2)?;
    (heads.broadcast_mul(&table(cos)?)? + partners.broadcast_mul(&table(sin)?)?)?
        .reshape((tokens, width))
}

fn attend(
    config: &AttentionConfig,
    [q, k, v]: [&Tensor; 3],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let (heads, key_heads) = (config.options.heads, config.options.key_heads);
    let ((queries, width), (keys, value_width)) = (q.dims2()?, v.dims2()?);
    let (depth, value_depth) = (width / heads, value_width / key_heads);
    if queries == 0 || keys == 0 {
        return Tensor::zeros((queries, heads * value_depth), q.dtype(), q.device());
    }
    let split = |x: &Tensor, heads: usize| {
        for_product(x)?
            .reshape((x.dim(0)?, heads, ()))?
            .transpose(0, 1)?
            .contiguous()
    };
    // The queries of all the heads that share a key head are the rows of one product.
    let rows = heads / key_heads * queries;
    let scores = split(q, heads)?
        .reshape((key_heads, rows, depth))?
        .matmul(&split(k, key_heads)?.t()?)?
        .to_dtype(q.dtype())?;
    let mut scores = (scores * config.scale(depth))?.reshape((heads, queries, keys))?;
    if let Some(bias) = bias {
        let (_, height, width) = bias.dims3()?;
        scores = scores.broadcast_add(&bias.narrow(1, 0, height.min(queries))?.narrow(
            2,
            0,
            width.min(keys),
        )?)?;
    }
    if let Some(mask) = config.mask(queries, keys).map_err(to_candle)? {
        scores = scores.broadcast_add(
            &Tensor::from_vec(mask, (queries, keys), q.device())?.to_dtype(q.dtype())?,
        )?;
    }
    let weights = if bias.is_some() || config.options.causal && queries > keys {
        // A softmax gives NaN to a query that sees no key.
        let blind = scores
            .max_keepdim(D::Minus1)?
            .eq(f64::NEG_INFINITY)?
            .broadcast_as(scores.shape())?;
        let zeros = scores.zeros_like()?;
        blind.where_cond(&zeros, &weigh(&blind.where_cond(&zeros, &scores)?)?)?
    } else {
        weigh(&scores)?
    };
    let results = for_product(&weights)?
        .reshape((key_heads, rows, keys))?
        .matmul(&split(v, key_heads)?)?
        .to_dtype(q.dtype())?;
    results
        .reshape((heads, queries, value_depth))?
        .transpose(0, 1)?
        .reshape((queries, heads * value_depth))
}

fn weigh(scores: &Tensor) -> Result<Tensor> {
    // The faster one has no gradient.
    match scores.track_op() {
        true => softmax(scores, D::Minus1),
        false => softmax_last_dim(scores),
    }
}
