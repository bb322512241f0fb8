//! Attention on Burn's own operations.

use burn::tensor::activation::softmax;
use burn::tensor::module::attention;
use burn::tensor::{Int, Tensor, TensorData};
use quantlane::{Result, View};
use quantlane_model::{AttentionConfig, RopeTables, Sequences};

use super::Burn;
use crate::apply::lend;
use crate::halves::single;

impl Sequences for Burn<2> {
    type Bias = Tensor<3>;

    fn bias_shape(bias: &Tensor<3>) -> Vec<usize> {
        bias.dims().to_vec()
    }

    fn with_bias(
        op: &'static str,
        bias: &Tensor<3>,
        run: impl Fn(&View<f32>) -> Result<Tensor<2>>,
    ) -> Result<Tensor<2>> {
        lend(op, &["bias"], single(bias.clone()), |_, bias| {
            run(&bias.view()?)
        })
    }

    fn rotate(x: Tensor<2>, RopeTables { cos, sin, partners }: RopeTables) -> Result<Tensor<2>> {
        let ([tokens, width], device, dtype) = (x.dims(), x.device(), x.dtype());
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

    fn attend(
        config: &AttentionConfig,
        [q, k, v]: [Tensor<2>; 3],
        bias: Option<&Tensor<3>>,
    ) -> Result<Tensor<2>> {
        let (heads, key_heads) = (config.options.heads, config.options.key_heads);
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
        if bias.is_none() && config.is_plain([&q.dims(), &v.dims()]) {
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
        let mut scores = (scores * config.scale(depth)).reshape([heads, queries, keys]);
        if let Some(bias) = bias {
            let [_, height, width] = bias.dims();
            scores = scores
                + bias
                    .clone()
                    .narrow(1, 0, height.min(queries))
                    .narrow(2, 0, width.min(keys));
        }
        if let Some(mask) = config.mask(queries, keys)? {
            scores = scores
                + Tensor::<3>::from_data(
                    TensorData::new(mask, [1, queries, keys]),
                    (&device, dtype),
                );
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
}
