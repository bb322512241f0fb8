//! The pairs in Burn.

use std::cell::RefCell;

use burn::module::Param;
use burn::tensor::ops::{
    AttentionModuleOptions, AvgPoolOptions, InterpolateMode, InterpolateOptions,
};
use burn::tensor::{DType, Device, IndexingUpdateOp, Int, Tensor, TensorData, activation, module};
use quantlane::{Activation, LayerOptions, Pool2dOptions, QParams, Quantized, Rope, ScatterMode};
use quantlane_burn as ours;

use super::{EPSILON, Op, Output, Pair, ROPE_BASE, Size, params};
use crate::{Result, noise, weights};

type Codes = Quantized<Tensor<4, Int>>;

impl<const D: usize> Output for Tensor<D> {
    fn read(&self) -> Result<(Vec<usize>, Vec<f32>)> {
        Ok((self.dims().into(), self.to_data().iter().collect()))
    }
}

impl Output for Codes {
    fn read(&self) -> Result<(Vec<usize>, Vec<f32>)> {
        ours::dequantize(self.clone())?.read()
    }
}

/// `op` in Burn.
pub fn in_burn(op: Op, size: Size) -> Result<Pair> {
    let Size {
        tokens,
        heads,
        depth,
        images,
        ..
    } = size;
    let (width, [for_a, for_b, output], device) = (size.width(), params()?, Device::flex());
    let (x, y) = (floats(size.matrix(), 1.0, 0), floats(size.matrix(), 1.0, 1));
    let row = || Param::from_tensor(floats([width], 1.0, 1));
    let linear = |bias| burn_nn::Linear {
        weight: Param::from_tensor(Tensor::from_data(
            bell([width, width], size.weight_range(1))
                .transpose()
                .into_data(),
            &device,
        )),
        bias,
    };
    let index = Tensor::<1, Int>::from_data(TensorData::new(size.shuffled(), [tokens]), &device);
    Ok(match op {
        Op::Attention => attention(size, tokens)?,
        Op::CachedAttention => attention(size, 1)?,
        Op::RmsNorm => {
            let float = burn_nn::RmsNorm {
                gamma: row(),
                epsilon: EPSILON,
            };
            let norm = ours::RmsNorm::from_float(&float)?;
            Pair::new(
                x,
                move |x| Ok(norm.forward(x)?),
                move |x| Ok(float.forward(x)),
            )
        }
        Op::Rope { interleaved } => {
            let rope = Rope::new(depth, ROPE_BASE)?.with_interleaved(interleaved);
            let float = burn_nn::RotaryEncodingConfig::new(tokens, depth)
                .with_theta(ROPE_BASE as f32)
                .init(&device);
            // Burn's is interleaved, so halves are woven together and taken apart again.
            let halves = if interleaved { 1 } else { 2 };
            Pair::new(
                x,
                move |x| Ok(ours::rope(x, &rope, 0)?),
                move |x| {
                    let x = x
                        .reshape([tokens, heads, halves, depth / halves])
                        .permute([1, 0, 3, 2]);
                    let y = float.forward(x.reshape([heads, tokens, depth]));
                    Ok(y.reshape([heads, tokens, depth / halves, halves])
                        .permute([1, 0, 3, 2])
                        .reshape([tokens, width]))
                },
            )
        }
        Op::Embedding => {
            let float = burn_nn::Embedding {
                weight: Param::from_tensor(x),
            };
            let table = ours::QEmbedding::from_float(&float)?;
            Pair::new(
                index.unsqueeze::<2>(),
                move |ids| Ok(table.forward(ids)?),
                move |ids| Ok(float.forward(ids)),
            )
        }
        Op::GatedProduct(activation) => Pair::new(
            (x * 4.0, y),
            move |(a, b)| Ok(ours::gated_product(a, b, activation)?),
            move |(a, b)| Ok(activate(a, activation)? * b),
        ),
        Op::Fused(activation) => {
            let float = linear(Some(row()));
            let layer = ours::QLinear::from_float(&float)?
                .with_options(LayerOptions::new().with_activation(activation))?;
            Pair::new(
                x,
                move |x| Ok(layer.forward(x)?),
                move |x| activate(float.forward(x), activation),
            )
        }
        Op::HalfLinear { brain } => {
            let (dtype, float) = (if brain { DType::BF16 } else { DType::F16 }, linear(None));
            let layer = ours::QLinear::from_float(&float)?;
            Pair::new(
                x.cast(dtype),
                move |x| Ok(layer.forward(x)?),
                move |x| Ok(float.forward(x.cast(DType::F32)).cast(dtype)),
            )
        }
        Op::Conv1d => {
            let mut float = burn_nn::conv::Conv1dConfig::new(width, width, 3)
                .with_padding(burn_nn::PaddingConfig1d::Same)
                .init(&device);
            float.weight = Param::from_tensor(bell([width, width, 3], size.weight_range(3)));
            float.bias = Some(row());
            let layer = ours::QConv1d::from_float(&float)?;
            Pair::new(
                x.reshape([1, width, tokens]),
                move |x| Ok(layer.forward(x)?),
                move |x| Ok(float.forward(x)),
            )
        }
        Op::QuantizedMul => Pair::new(
            (
                codes(images, for_a)?,
                codes([images[0], images[1], 1, 1], for_b)?,
            ),
            move |(a, b)| Ok(ours::quantized_mul(a.0, b.0, output)?),
            |(a, b)| Ok(a.1 * b.1),
        ),
        Op::QuantizedCat => Pair::new(
            (codes(images, for_a)?, codes(images, for_b)?),
            move |(a, b)| Ok(ours::quantized_cat(vec![a.0, b.0], 1, output)?),
            |(a, b)| Ok(Tensor::cat(vec![a.1, b.1], 1)),
        ),
        Op::AvgPool => Pair::new(
            codes(images, for_a)?,
            |x| {
                Ok(ours::avg_pool2d(
                    x.0,
                    Pool2dOptions::new([2, 2]).with_stride([2, 2]),
                )?)
            },
            |x| {
                Ok(module::avg_pool2d(
                    x.1,
                    AvgPoolOptions::new([2, 2]).with_stride([2, 2]),
                ))
            },
        ),
        Op::Upsample => {
            let size = [2 * images[2], 2 * images[3]];
            Pair::new(
                codes(images, for_a)?,
                move |x| Ok(ours::upsample_nearest2d(x.0, size)?),
                move |x| {
                    Ok(module::interpolate(
                        x.1,
                        InterpolateOptions::new(InterpolateMode::Nearest).with_output_size(size),
                    ))
                },
            )
        }
        Op::Scatter(mode) => {
            let update = match mode {
                ScatterMode::Min => IndexingUpdateOp::Min,
                ScatterMode::Max => IndexingUpdateOp::Max,
                _ => IndexingUpdateOp::Mul,
            };
            Pair::new(
                (x, index, y),
                move |(x, index, updates)| Ok(ours::scatter(x, 0, index, updates, mode)?),
                move |(x, index, updates)| Ok(x.select_assign(0, index, updates, update)),
            )
        }
    })
}

/// The last `queries` tokens. The built-in side has its keys and values laid out beforehand.
fn attention(size: Size, queries: usize) -> Result<Pair> {
    let Size {
        tokens,
        heads,
        key_heads,
        depth,
        ..
    } = size;
    let (past, options) = (tokens - queries, size.attention());
    let [q, k, v] = [
        floats(size.matrix(), 1.0, 0),
        floats(size.keys(), 1.0, 1),
        floats(size.keys(), 1.0, 2),
    ];
    let [keys, values] = [&k, &v].map(|x| {
        let x = x
            .clone()
            .reshape([tokens, key_heads, 1, depth])
            .permute([1, 2, 0, 3]);
        x.repeat_dim(1, heads / key_heads)
            .reshape([1, heads, tokens, depth])
    });

    let cache = RefCell::new(ours::KvCache::new(options));
    cache
        .borrow_mut()
        .attend(q.clone(), k.clone(), v.clone(), None)?;
    Ok(Pair::new(
        [q, k, v].map(|x| x.narrow(0, past, queries)),
        move |[q, k, v]| {
            if past == 0 {
                return Ok(ours::attention(
                    q,
                    k,
                    v,
                    None,
                    &[(tokens, tokens)],
                    options,
                )?);
            }
            let mut cache = cache.borrow_mut();
            cache.truncate(past);
            Ok(cache.attend(q, k, v, None)?)
        },
        move |[q, ..]| {
            let q = q.reshape([1, queries, heads, depth]).swap_dims(1, 2);
            let options = AttentionModuleOptions {
                is_causal: queries > 1,
                ..Default::default()
            };
            let y = module::attention(q, keys.clone(), values.clone(), None, None, options);
            Ok(y.swap_dims(1, 2).reshape([queries, heads * depth]))
        },
    ))
}

fn activate(x: Tensor<2>, kind: Activation) -> Result<Tensor<2>> {
    Ok(match kind {
        Activation::Silu => activation::silu(x),
        Activation::Sigmoid => activation::sigmoid(x),
        Activation::HardSwish => activation::hard_swish(x),
        Activation::HardSigmoid => activation::hard_sigmoid(x, 1.0 / 6.0, 0.5),
        Activation::Tanh => activation::tanh(x),
        Activation::GeluTanh => activation::gelu_approximate(x),
        other => return Err(format!("no pair has {other:?}").into()),
    })
}

fn floats<const D: usize>(shape: [usize; D], range: f32, seed: u64) -> Tensor<D> {
    Tensor::from_data(
        TensorData::new(noise(&shape, range, seed), shape),
        &Device::flex(),
    )
}

fn bell<const D: usize>(shape: [usize; D], range: f32) -> Tensor<D> {
    Tensor::from_data(
        TensorData::new(weights(&shape, range, 2), shape),
        &Device::flex(),
    )
}

/// Codes with their channels last, as a layer gives them, and their floats in Burn's layout.
fn codes([n, c, h, w]: [usize; 4], params: QParams) -> Result<(Codes, Tensor<4>)> {
    let x = floats([n, h, w, c], 1.0, params.zero_point() as u64);
    let codes = ours::quantize(x, params)?.map(|codes| codes.permute([0, 3, 1, 2]));
    let floats = ours::dequantize(codes.clone())?.into_data();
    Ok((codes, Tensor::from_data(floats, &Device::flex())))
}
