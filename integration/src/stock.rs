//! Networks of Burn's own layers, with nothing of Quantlane's in them, for the compiler to take.

use burn::module::{Module, Param, RunningState};
use burn::tensor::activation::{relu, softmax};
use burn::tensor::{Bool, Device, Int, Tensor, TensorData};
use burn_nn::conv::{Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig};
use burn_nn::pool::MaxPool2dConfig;
use burn_nn::{
    BatchNorm, BatchNormConfig, Embedding, EmbeddingConfig, Linear, LinearConfig, PaddingConfig2d,
    RmsNorm, RmsNormConfig, RotaryEncoding, RotaryEncodingConfig, SwiGlu, SwiGluConfig,
};

use crate::noise;

/// Seeded values from -1 to 1.
pub fn floats<const D: usize>(shape: [usize; D], seed: u64) -> Tensor<D> {
    Tensor::from_data(
        TensorData::new(noise(&shape, 1.0, seed), shape),
        &Device::flex(),
    )
}

/// One whose statistics and weights are not the identity's.
pub fn batch_norm(channels: usize) -> BatchNorm {
    let values = |seed, middle| floats([channels], seed) * 0.1 + middle;
    BatchNorm {
        gamma: Param::from_tensor(values(0, 1.0)),
        beta: Param::from_tensor(values(1, 0.0)),
        running_mean: RunningState::new(values(2, 0.0)),
        running_var: RunningState::new(values(3, 0.3)),
        ..BatchNormConfig::new(channels).init(&Device::flex())
    }
}

type Stage = [(Conv2d, BatchNorm); 2];

/// A U-Net of three levels, from photos to two channels.
#[derive(Module, Debug)]
pub struct UNet {
    down: [Stage; 3],
    up: [(ConvTranspose2d, Stage); 2],
    head: Conv2d,
}

impl UNet {
    /// One whose first level has `width` channels.
    pub fn new(width: usize) -> Self {
        let device = &Device::flex();
        let stage = |inputs, outputs| {
            let conv = |inputs| {
                Conv2dConfig::new([inputs, outputs], [3, 3])
                    .with_padding(PaddingConfig2d::Same)
                    .init(device)
            };
            [inputs, outputs].map(|inputs| (conv(inputs), batch_norm(outputs)))
        };
        let up = |outputs| {
            (
                ConvTranspose2dConfig::new([2 * outputs, outputs], [2, 2])
                    .with_stride([2, 2])
                    .init(device),
                stage(2 * outputs, outputs),
            )
        };
        Self {
            down: [
                stage(3, width),
                stage(width, 2 * width),
                stage(2 * width, 4 * width),
            ],
            up: [2 * width, width].map(up),
            head: Conv2dConfig::new([width, 2], [1, 1]).init(device),
        }
    }

    /// The sides of `x` are multiples of 4.
    pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let run = |stage: &Stage, x| {
            stage
                .iter()
                .fold(x, |x, (conv, norm)| relu(norm.forward(conv.forward(x))))
        };
        let (pool, mut skips) = (
            MaxPool2dConfig::new([2, 2]).with_strides([2, 2]).init(),
            Vec::new(),
        );
        let mut x = run(&self.down[0], x);
        for stage in &self.down[1..] {
            skips.push(x.clone());
            x = run(stage, pool.forward(x));
        }
        for ((up, stage), skip) in self.up.iter().zip(skips.into_iter().rev()) {
            x = run(stage, Tensor::cat(vec![skip, up.forward(x)], 1));
        }
        self.head.forward(x)
    }
}

/// Each layer's keys and values, as `[batch, heads, tokens, depth]`. It starts with no layers.
pub type Cache = Vec<[Tensor<4>; 2]>;

/// A Llama with two queries to a key, and an output layer that is tied to its table.
#[derive(Module, Debug)]
pub struct Llama {
    words: Embedding,
    rope: RotaryEncoding,
    layers: [Layer; 2],
}

#[derive(Module, Debug)]
struct Layer {
    norms: [RmsNorm; 2],
    attention: [Linear; 4],
    gate: SwiGlu,
    down: Linear,
}

impl Llama {
    /// The ids that it knows.
    pub const WORDS: usize = 50;
    const DEPTH: usize = 16;
    const WIDTH: usize = 4 * Self::DEPTH;

    /// One with random weights.
    pub fn new(device: &Device) -> Self {
        let (width, linear) = (Self::WIDTH, |inputs, outputs| {
            LinearConfig::new(inputs, outputs)
                .with_bias(false)
                .init(device)
        });
        let layer = |()| Layer {
            norms: [(); 2].map(|()| RmsNormConfig::new(width).init(device)),
            attention: [width, width / 2, width / 2, width].map(|outputs| linear(width, outputs)),
            gate: SwiGluConfig::new(width, 96).init(device),
            down: linear(96, width),
        };
        Self {
            words: EmbeddingConfig::new(Self::WORDS, width).init(device),
            rope: RotaryEncodingConfig::new(64, Self::DEPTH).init(device),
            layers: [(); 2].map(layer),
        }
    }

    /// The logits after each of `ids`, which follow the tokens in the cache, and the cache with them.
    pub fn forward(&self, (ids, old): (Tensor<2, Int>, Cache)) -> (Tensor<3>, Cache) {
        let ([batch, tokens], start) = (ids.dims(), old.first().map_or(0, |[k, _]| k.dims()[2]));
        let later =
            Tensor::<2, Bool>::tril_mask([tokens, start + tokens], start as i64, &ids.device());
        let (mut x, mut old, mut cache) = (self.words.forward(ids), old.into_iter(), Cache::new());
        for layer in &self.layers {
            let y = layer.norms[0].forward(x.clone());
            let [q, k, v] = [0, 1, 2].map(|i| {
                layer.attention[i]
                    .forward(y.clone())
                    .reshape([0, 0, -1, Self::DEPTH as i32])
                    .swap_dims(1, 2)
            });
            let (q, mut held) = (self.rope.apply(q, start), [self.rope.apply(k, start), v]);
            if let Some(old) = old.next() {
                held = [0, 1].map(|i| Tensor::cat(vec![old[i].clone(), held[i].clone()], 2));
            }
            let [k, v] = held
                .clone()
                .map(|x| x.unsqueeze_dim::<5>(2).repeat_dim(2, 2).flatten::<4>(1, 2));
            let scores = (q.matmul(k.transpose()) / (Self::DEPTH as f32).sqrt())
                .mask_fill(later.clone().unsqueeze(), f32::NEG_INFINITY);
            let y =
                softmax(scores, 3)
                    .matmul(v)
                    .swap_dims(1, 2)
                    .reshape([batch, tokens, Self::WIDTH]);
            x = x + layer.attention[3].forward(y);
            x = x.clone()
                + layer
                    .down
                    .forward(layer.gate.forward(layer.norms[1].forward(x)));
            cache.push(held);
        }
        (
            x.matmul(self.words.weight.val().transpose().unsqueeze()),
            cache,
        )
    }
}
