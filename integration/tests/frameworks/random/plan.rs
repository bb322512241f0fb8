//! Small models as data: their layers, their steps, their weights and their inputs.

use fastrand::Rng;
use quantlane::Activation;

/// That of most values. Layers for rows work on its last axis.
pub const SHAPE: [usize; 4] = [2, CHANNELS, 3, WIDTH];
pub const CHANNELS: usize = 4;
pub const WIDTH: usize = 8;
pub const ROWS: usize = 2 * CHANNELS * 3;
pub const EPSILON: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Float {
    F32,
    F16,
    Bf16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layer {
    Block {
        inputs: usize,
        side: usize,
        groups: usize,
        norm: bool,
        activation: Activation,
    },
    Join(Activation),
    Conv2d,
    Conv1d,
    Linear(Activation, bool),
    /// A linear layer whose weights are a transposed view. In candle it has no name.
    Computed,
    Fused([(&'static str, usize); 2]),
    Norm,
    RmsNorm,
    Table,
    Attention,
    Gate,
    /// A parameter of the model's own.
    Offset,
}

/// An operation on one value or two. Each number is a layer's, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// The layer's plain call.
    Call(usize),
    /// A block and a join.
    BlockJoin(usize, usize),
    Multiply(usize),
    Cat(usize),
    Residual(usize),
    /// A fused layer, and which of its parts.
    Part(usize, usize),
    Project(usize),
    MaxPool,
    AvgPool,
    /// The mean of each channel.
    Squeeze,
    /// Leaves the blocks for the framework, and comes back.
    Halve,
}

impl Op {
    pub fn layers(self) -> Vec<usize> {
        match self {
            Self::Call(i) | Self::Multiply(i) | Self::Cat(i) | Self::Residual(i) => vec![i],
            Self::Part(i, _) | Self::Project(i) => vec![i],
            Self::BlockJoin(block, join) => vec![block, join],
            Self::MaxPool | Self::AvgPool | Self::Squeeze | Self::Halve => vec![],
        }
    }
}

/// An operation, and the numbers of its operands. Value 0 is the input, and each step adds one.
pub type Step = (Op, [usize; 2]);

#[derive(Clone, Debug)]
pub struct Plan {
    /// That of the weights.
    pub seed: u64,
    pub float: Float,
    pub layers: Vec<Layer>,
    /// Each step, and what a [rare](Sample::rare) sample does in its place.
    pub steps: Vec<[Step; 2]>,
    /// Whether the constructor makes the layers from the last to the first.
    pub reversed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Size {
    Image,
    /// Twice the channels.
    Wide,
    /// One pixel.
    Pooled,
}

struct Generator {
    rng: Rng,
    layers: Vec<Layer>,
    sizes: Vec<Size>,
}

impl Generator {
    /// A value of one of `sizes`: most often the newest, so that models are deep.
    fn value(&mut self, sizes: &[Size]) -> usize {
        let fitting = (0..self.sizes.len()).filter(|&i| sizes.contains(&self.sizes[i]));
        let fitting = Vec::from_iter(fitting);
        let last = fitting.len() - 1;
        fitting[self.rng.usize(..=2 * last).min(last)]
    }

    /// `new`, or quite often an earlier layer for which `like` holds.
    fn layer(&mut self, new: Layer, like: impl Fn(&Layer) -> bool) -> usize {
        let old = Vec::from_iter((0..self.layers.len()).filter(|&i| like(&self.layers[i])));
        let reused = self.rng.choice(old).filter(|_| self.rng.u8(..5) < 2);
        reused.unwrap_or_else(|| {
            self.layers.push(new);
            self.layers.len() - 1
        })
    }

    fn same(&mut self, new: Layer) -> usize {
        self.layer(new, |old| *old == new)
    }

    fn activation(&mut self) -> Activation {
        use Activation::{Gelu, HardSwish, None, Relu, Relu6};
        [None, None, None, Relu, Relu, Relu6, HardSwish, Gelu][self.rng.usize(..8)]
    }

    fn block(&mut self, x: usize) -> usize {
        let channels = CHANNELS << usize::from(self.sizes[x] == Size::Wide);
        let new = Layer::Block {
            inputs: channels,
            side: 1 + 2 * self.rng.usize(..2),
            groups: [1, 1, CHANNELS][self.rng.usize(..3)],
            norm: self.rng.bool(),
            activation: self.activation(),
        };
        self.layer(
            new,
            |old| matches!(*old, Layer::Block { inputs, .. } if inputs == channels),
        )
    }

    fn sum(&mut self) -> usize {
        let relu = self.rng.bool();
        self.same(Layer::Join(
            [Activation::None, Activation::Relu][usize::from(relu)],
        ))
    }

    fn linear(&mut self) -> usize {
        let new = match self.rng.u8(..3) {
            0 => Layer::Computed,
            _ => Layer::Linear(self.activation(), self.rng.bool()),
        };
        self.same(new)
    }

    /// `blocks` of ten steps are of the kinds that stay in u8.
    fn step(&mut self, blocks: u8) -> (Step, Size) {
        use Size::{Image, Pooled, Wide};
        let (a, b) = (self.value(&[Image]), self.value(&[Image]));
        let (any, term) = (self.value(&[Image, Wide]), self.value(&[Image, Pooled]));
        let plain = Layer::Join(Activation::None);
        let step = if self.rng.u8(..10) < blocks {
            match self.rng.u8(..16) {
                0..5 => (Op::Call(self.block(any)), [any, any]),
                5..8 => (Op::BlockJoin(self.block(any), self.sum()), [any, term]),
                8..10 => (Op::Call(self.sum()), [a, term]),
                10 => (Op::Multiply(self.same(plain)), [a, term]),
                11 => return ((Op::Cat(self.same(plain)), [a, b]), Wide),
                12 => return ((Op::Squeeze, [a, a]), Pooled),
                13 => (Op::MaxPool, [a, a]),
                14 => (Op::AvgPool, [a, a]),
                _ => (Op::Halve, [a, a]),
            }
        } else {
            let second = WIDTH + 4 * self.rng.usize(..2);
            let fused = Layer::Fused([("p", WIDTH), ("q", second)]);
            match self.rng.u8(..14) {
                0..2 => (Op::Call(self.linear()), [a, a]),
                2..4 => (Op::Residual(self.linear()), [a, b]),
                4 => (Op::Part(self.same(fused), self.rng.usize(..2)), [a, a]),
                5 => (Op::Project(self.same(Layer::Table)), [a, a]),
                i => {
                    use Layer::{Attention, Conv1d, Conv2d, Gate, Norm, Offset, RmsNorm, Table};
                    let layers = [
                        Conv2d, Conv1d, Norm, RmsNorm, Table, Attention, Gate, Offset,
                    ];
                    (Op::Call(self.same(layers[usize::from(i) - 6])), [a, b])
                }
            }
        };
        (step, Image)
    }
}

impl Plan {
    pub fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let float = [Float::F32, Float::F32, Float::F16, Float::Bf16][rng.usize(..4)];
        let (blocks, len) = ([10, 8, 3][rng.usize(..3)], rng.usize(3..12));
        let mut generator = Generator {
            rng,
            layers: Vec::new(),
            sizes: vec![Size::Image],
        };
        // Every model reaches a layer with weights.
        let mut steps = vec![[(Op::Call(generator.block(0)), [0, 0]); 2]];
        generator.sizes.push(Size::Image);
        for _ in 0..len {
            let (step, size) = generator.step(blocks);
            let rare = (generator.rng.u8(..4) == 0).then(|| generator.step(blocks));
            let rare = rare.filter(|rare| rare.1 == size);
            steps.push([step, rare.map_or(step, |rare| rare.0)]);
            generator.sizes.push(size);
        }
        Self {
            seed,
            float,
            layers: generator.layers,
            steps,
            reversed: false,
        }
    }

    /// The checkpoint's tensor `name`, in PyTorch's layout.
    pub fn weights(&self, name: &str, shape: &[usize]) -> Vec<f32> {
        let hash = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let depth = shape[1..].iter().product::<usize>() as f32;
        let value = |x: f32| match shape {
            [_] if name.ends_with("weight") || name.ends_with("var") => 1.0 + x / 2.0,
            [_] => x,
            _ => x * 1.75 / depth.sqrt(),
        };
        uniform(name.bytes().fold(self.seed, hash), shape)
            .map(value)
            .collect()
    }
}

/// From -1 to 1. Saved models depend on these, so no crate's update may change them.
fn uniform(mut state: u64, shape: &[usize]) -> impl Iterator<Item = f32> + use<> {
    (0..shape.iter().product()).map(move |_: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        let mixed = (state ^ (state >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> 40) as f32 / (1 << 23) as f32 - 1.0
    })
}

/// The rows that a table looks up.
pub fn ids() -> Vec<u8> {
    Vec::from_iter((0..ROWS).map(|i| (i * 5 % WIDTH) as u8))
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub number: u64,
    /// Whether it takes the branches that calibration misses.
    pub rare: bool,
}

pub fn sample(number: u64) -> Sample {
    let rare = number > 5;
    Sample { number, rare }
}

impl Sample {
    pub fn image(self) -> Host {
        let range = 1.0 + (self.number % 3) as f32;
        let values = uniform(self.number, &SHAPE).map(|x| x * range).collect();
        Host {
            shape: SHAPE,
            values,
        }
    }
}

/// A value, outside any framework.
#[derive(Clone, Debug)]
pub struct Host {
    pub shape: [usize; 4],
    pub values: Vec<f32>,
}

impl Host {
    pub fn peak(&self) -> f32 {
        self.values.iter().fold(0.0, |peak, x| x.abs().max(peak))
    }

    /// The frameworks' own operations differ in the sign of zero.
    pub fn bits(&self) -> Vec<u32> {
        self.values.iter().map(|x| (x + 0.0).to_bits()).collect()
    }
}
