//! The pairs in candle.

use std::cell::RefCell;

use candle_core::{DType, Device::Cpu, Module, Tensor};
use candle_nn::{ops, rotary_emb};
use quantlane::{Activation, LayerOptions, Pool2dOptions, QParams, Quantized, Rope, ScatterMode};
use quantlane_candle as ours;

use super::{EPSILON, Op, Output, Pair, ROPE_BASE, Size, params};
use crate::{Result, noise, weights};

impl Output for Tensor {
    fn read(&self) -> Result<(Vec<usize>, Vec<f32>)> {
        Ok((
            self.dims().into(),
            self.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?,
        ))
    }
}

impl Output for Quantized<Tensor> {
    fn read(&self) -> Result<(Vec<usize>, Vec<f32>)> {
        ours::dequantize(self)?.read()
    }
}

/// `op` in candle.
pub fn in_candle(op: Op, size: Size) -> Result<Pair> {
    let Size {
        tokens,
        heads,
        depth,
        images,
        ..
    } = size;
    let (width, [for_a, for_b, output]) = (size.width(), params()?);
    let (x, y) = (
        floats(&size.matrix(), 1.0, 0)?,
        floats(&size.matrix(), 1.0, 1)?,
    );
    let weight = bell(&[width, width], size.weight_range(1))?;
    Ok(match op {
        Op::Attention => attention(size, tokens)?,
        Op::CachedAttention => attention(size, 1)?,
        Op::RmsNorm => Pair::new(
            (x, y.get(0)?),
            |(x, weight)| Ok(ours::rms_norm(&x, &weight, EPSILON)?),
            |(x, weight)| Ok(ops::rms_norm(&x, &weight, EPSILON as f32)?),
        ),
        Op::Rope { interleaved } => {
            let rope = Rope::new(depth, ROPE_BASE)?.with_interleaved(interleaved);
            let speeds =
                (0..depth / 2).map(|i| ROPE_BASE.powf(-2.0 * i as f64 / depth as f64) as f32);
            let angles = Tensor::arange(0.0, tokens as f32, &Cpu)?
                .unsqueeze(1)?
                .broadcast_mul(&Tensor::from_iter(speeds, &Cpu)?.unsqueeze(0)?)?;
            let (cos, sin) = (angles.cos()?, angles.sin()?);
            Pair::new(
                x,
                move |x| Ok(ours::rope(&x, &rope, 0)?),
                move |x| {
                    let x = x.reshape((1, tokens, heads, depth))?;
                    let turned = match interleaved {
                        true => rotary_emb::rope_i(&x.transpose(1, 2)?.contiguous()?, &cos, &sin)?
                            .transpose(1, 2)?,
                        false => rotary_emb::rope_thd(&x, &cos, &sin)?,
                    };
                    Ok(turned.reshape((tokens, width))?)
                },
            )
        }
        Op::Embedding => {
            let float = candle_nn::Embedding::new(x, width);
            let table = ours::QEmbedding::from_float(&float)?;
            Pair::new(
                Tensor::new(size.shuffled(), &Cpu)?,
                move |ids| Ok(table.forward(&ids)?),
                move |ids| Ok(float.forward(&ids)?),
            )
        }
        Op::GatedProduct(activation) => Pair::new(
            ((x * 4.0)?, y),
            move |(a, b)| Ok(ours::gated_product(&a, &b, activation)?),
            move |(a, b)| Ok((activate(&a, activation)? * b)?),
        ),
        Op::Fused(activation) => {
            let float = candle_nn::Linear::new(weight, Some(y.get(0)?));
            let layer = ours::QLinear::from_float(&float)?
                .with_options(LayerOptions::new().with_activation(activation))?;
            Pair::new(
                x,
                move |x| Ok(layer.forward(&x)?),
                move |x| activate(&float.forward(&x)?, activation),
            )
        }
        Op::HalfLinear { brain } => {
            let (dtype, float) = (
                if brain { DType::BF16 } else { DType::F16 },
                candle_nn::Linear::new(weight, None),
            );
            let layer = ours::QLinear::from_float(&float)?;
            // candle's CPU backend has no product in bf16, and is fastest in f32.
            Pair::new(
                x.to_dtype(dtype)?,
                move |x| Ok(layer.forward(&x)?),
                move |x| Ok(float.forward(&x.to_dtype(DType::F32)?)?.to_dtype(dtype)?),
            )
        }
        Op::Conv1d => {
            let config = candle_nn::Conv1dConfig {
                padding: 1,
                ..Default::default()
            };
            let float = candle_nn::Conv1d::new(
                bell(&[width, width, 3], size.weight_range(3))?,
                Some(y.get(0)?),
                config,
            );
            let layer = ours::QConv1d::from_float(&float)?;
            Pair::new(
                x.reshape((1, width, tokens))?,
                move |x| Ok(layer.forward(&x)?),
                move |x| Ok(float.forward(&x)?),
            )
        }
        Op::QuantizedMul => Pair::new(
            (
                codes(images, for_a)?,
                codes([images[0], images[1], 1, 1], for_b)?,
            ),
            move |(a, b)| Ok(ours::quantized_mul(&a.0, &b.0, output)?),
            |(a, b)| Ok(a.1.broadcast_mul(&b.1)?),
        ),
        Op::QuantizedCat => Pair::new(
            (codes(images, for_a)?, codes(images, for_b)?),
            move |(a, b)| Ok(ours::quantized_cat(&[a.0, b.0], 1, output)?),
            |(a, b)| Ok(Tensor::cat(&[a.1, b.1], 1)?),
        ),
        Op::AvgPool => Pair::new(
            codes(images, for_a)?,
            |x| {
                Ok(ours::avg_pool2d(
                    &x.0,
                    Pool2dOptions::new([2, 2]).with_stride([2, 2]),
                )?)
            },
            |x| Ok(x.1.avg_pool2d(2)?),
        ),
        Op::Upsample => {
            let [height, width] = [2 * images[2], 2 * images[3]];
            Pair::new(
                codes(images, for_a)?,
                move |x| Ok(ours::upsample_nearest2d(&x.0, [height, width])?),
                move |x| Ok(x.1.upsample_nearest2d(height, width)?),
            )
        }
        Op::Scatter(mode) => {
            // candle has no such scatter. With no row named twice, it is a gather the other way.
            let index = Tensor::new(size.shuffled(), &Cpu)?;
            let inverse = index.arg_sort_last_dim(true)?;
            Pair::new(
                (x, y),
                move |(x, updates)| Ok(ours::scatter(&x, 0, &index, &updates, mode)?),
                move |(x, updates)| {
                    let updates = updates.index_select(&inverse, 0)?;
                    Ok(match mode {
                        ScatterMode::Min => x.minimum(&updates)?,
                        ScatterMode::Max => x.maximum(&updates)?,
                        _ => (x * updates)?,
                    })
                },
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
        floats(&size.matrix(), 1.0, 0)?,
        floats(&size.keys(), 1.0, 1)?,
        floats(&size.keys(), 1.0, 2)?,
    ];
    let split = move |x: &Tensor| {
        x.reshape((x.dim(0)?, (), depth))?
            .transpose(0, 1)?
            .contiguous()
    };
    let (keys, values) = (split(&k)?.t()?, split(&v)?);
    let hidden = |at| {
        if at % tokens > past + at / tokens {
            f32::NEG_INFINITY
        } else {
            0.0
        }
    };
    let mask =
        Tensor::from_iter((0..queries * tokens).map(hidden), &Cpu)?.reshape((queries, tokens))?;

    let cache = RefCell::new(ours::KvCache::new(options));
    cache.borrow_mut().attend(&q, &k, &v, None)?;
    let last = |x: Tensor| x.narrow(0, past, queries);
    Ok(Pair::new(
        [last(q)?, last(k)?, last(v)?],
        move |[q, k, v]| {
            if past == 0 {
                return Ok(ours::attention(
                    &q,
                    &k,
                    &v,
                    None,
                    &[(tokens, tokens)],
                    options,
                )?);
            }
            let mut cache = cache.borrow_mut();
            cache.truncate(past);
            Ok(cache.attend(&q, &k, &v, None)?)
        },
        move |[q, ..]| {
            let q = split(&(q / (depth as f64).sqrt())?)?.reshape((key_heads, (), depth))?;
            let mut scores = q.matmul(&keys)?.reshape((heads, queries, tokens))?;
            if queries > 1 {
                scores = scores.broadcast_add(&mask)?;
            }
            let y = ops::softmax_last_dim(&scores)?
                .reshape((key_heads, (), tokens))?
                .matmul(&values)?;
            Ok(y.reshape((heads, queries, depth))?
                .transpose(0, 1)?
                .reshape((queries, ()))?)
        },
    ))
}

fn activate(x: &Tensor, activation: Activation) -> Result<Tensor> {
    Ok(match activation {
        Activation::Silu => x.silu()?,
        Activation::Sigmoid => ops::sigmoid(x)?,
        Activation::HardSwish => candle_nn::Activation::HardSwish.forward(x)?,
        Activation::HardSigmoid => ops::hard_sigmoid(x)?,
        Activation::Tanh => x.tanh()?,
        Activation::GeluTanh => x.gelu()?,
        other => return Err(format!("no pair has {other:?}").into()),
    })
}

fn floats(shape: &[usize], range: f32, seed: u64) -> Result<Tensor> {
    Ok(Tensor::from_vec(noise(shape, range, seed), shape, &Cpu)?)
}

fn bell(shape: &[usize], range: f32) -> Result<Tensor> {
    Ok(Tensor::from_vec(weights(shape, range, 2), shape, &Cpu)?)
}

/// Codes with their channels last, as a layer gives them, and their floats in candle's layout.
fn codes([n, c, h, w]: [usize; 4], params: QParams) -> Result<(Quantized<Tensor>, Tensor)> {
    let x = floats(&[n, h, w, c], 1.0, params.zero_point() as u64)?;
    let codes = ours::quantize(&x, params)?.try_map(|codes| codes.permute((0, 3, 1, 2)))?;
    let floats = ours::dequantize(&codes)?.contiguous()?;
    Ok((codes, floats))
}
