//! Attention on Burn's own operations.

use burn::tensor::activation::softmax;
use burn::tensor::module::attention;
use burn::tensor::{Int, Tensor, TensorData};
use quantlane::Result;
use quantlane::adapter::{Attending, Turns};

/// `len` rows of `x` from `first` on. Unlike Burn's `narrow`, it takes none.
pub(super) fn rows(x: &Tensor<2>, first: usize, len: usize) -> Tensor<2> {
    match len {
        0 => Tensor::zeros([0, x.dims()[1]], (&x.device(), x.dtype())),
        _ => x.clone().narrow(0, first, len),
    }
}

/// `x`, shaped `[tokens, heads * depth]`, with any rotary positions from `start` on.
pub(super) fn turned(settings: &Attending, x: Tensor<2>, start: usize) -> Result<Tensor<2>> {
    let ([tokens, width], device, dtype) = (x.dims(), x.device(), x.dtype());
    let Some(Turns { cos, sin, partners }) = settings.turns(start, tokens)?.filter(|_| tokens > 0)
    else {
        return Ok(x);
    };
    let depth = partners.len();
    let table = |values| {
        Tensor::<3>::from_data(
            TensorData::new(values, [tokens, 1, depth]),
            (&device, dtype),
        )
    };
    let heads = x.reshape([tokens, width / depth, depth]);
    let partners = heads
        .clone()
        .select(2, Tensor::<1, Int>::from_data(&partners[..], &device));
    Ok((heads * table(cos) + partners * table(sin)).reshape([tokens, width]))
}

/// One sequence, whose shapes have been checked. `bias` may be longer than it.
pub(super) fn sequence(
    settings: &Attending,
    [q, k, v]: [Tensor<2>; 3],
    bias: Option<Tensor<3>>,
) -> Result<Tensor<2>> {
    let (heads, key_heads) = (settings.options.heads, settings.options.key_heads);
    let ([queries, width], [keys, value_width]) = (q.dims(), v.dims());
    let (depth, value_depth, device, dtype) = (
        width / heads,
        value_width / key_heads,
        q.device(),
        q.dtype(),
    );
    if queries == 0 || keys == 0 {
        return Ok(Tensor::zeros(
            [queries, heads * value_depth],
            (&device, dtype),
        ));
    }
    let split = |x: Tensor<2>, heads: usize| {
        let [tokens, width] = x.dims();
        x.reshape([tokens, heads, width / heads]).swap_dims(0, 1)
    };
    let merge = |y: Tensor<3>| y.swap_dims(0, 1).reshape([queries, heads * value_depth]);
    if bias.is_none() && settings.is_plain([&q.dims(), &v.dims()]) {
        let [q, k, v] = [q, k, v].map(|x| split(x, heads).unsqueeze());
        return Ok(merge(
            attention(q, k, v, None, None, Default::default()).squeeze_dim(0),
        ));
    }
    // The queries of all the heads that share a key head are the rows of one product.
    let rows = heads / key_heads * queries;
    let scores = split(q, heads)
        .reshape([key_heads, rows, depth])
        .matmul(split(k, key_heads).transpose());
    let mut scores = (scores * settings.scale(depth)).reshape([heads, queries, keys]);
    if let Some(bias) = bias {
        let [_, height, width] = bias.dims();
        scores = scores
            + bias
                .narrow(1, 0, height.min(queries))
                .narrow(2, 0, width.min(keys));
    }
    if let Some(mask) = settings.mask(queries, keys)? {
        scores = scores
            + Tensor::<3>::from_data(TensorData::new(mask, [1, queries, keys]), (&device, dtype));
    }
    // A softmax gives NaN to a query that sees no key.
    let blind = scores
        .clone()
        .detach()
        .max_dim(2)
        .equal_elem(f32::NEG_INFINITY)
        .expand([heads, queries, keys]);
    let weights = softmax(scores.mask_fill(blind.clone(), 0.0), 2).mask_fill(blind, 0.0);
    let results = weights
        .reshape([key_heads, rows, keys])
        .matmul(split(v, key_heads));
    Ok(merge(results.reshape([heads, queries, value_depth])))
}
