//! Each operation of transformers and mobile networks, beside the framework's own way to its result.
//!
//! Where ours takes codes or int8 weights, the framework's takes the floats that they stand for.

mod burn;
mod candle;

use quantlane::{Activation, AttentionOptions, QParams, ScatterMode};

pub use self::burn::in_burn;
pub use self::candle::in_candle;
use crate::Result;

/// A tensor of either framework.
pub trait Output {
    /// Its shape and its real values, row-major.
    fn read(&self) -> Result<(Vec<usize>, Vec<f32>)>;
}

/// A call that owns its operands.
pub type Call = Box<dyn Fn() -> Result<Box<dyn Output>>>;

/// Two ways to one result.
pub struct Pair {
    /// Quantlane's.
    pub ours: Call,
    /// The framework's.
    pub builtin: Call,
}

impl Pair {
    fn new<X: Clone + 'static, A: Output + 'static, B: Output + 'static>(
        operands: X,
        ours: impl Fn(X) -> Result<A> + 'static,
        builtin: impl Fn(X) -> Result<B> + 'static,
    ) -> Self {
        let same = operands.clone();
        Self {
            ours: Box::new(move || Ok(Box::new(ours(operands.clone())?))),
            builtin: Box::new(move || Ok(Box::new(builtin(same.clone())?))),
        }
    }
}

/// The operands' lengths.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// The rows of a matrix.
    pub tokens: usize,
    /// The heads of the queries.
    pub heads: usize,
    /// The heads of the keys and values.
    pub key_heads: usize,
    /// The width of a head. It is even.
    pub depth: usize,
    /// The shape of a batch of images.
    pub images: [usize; 4],
}

impl Size {
    fn width(self) -> usize {
        self.heads * self.depth
    }

    fn matrix(self) -> [usize; 2] {
        [self.tokens, self.width()]
    }

    fn keys(self) -> [usize; 2] {
        [self.tokens, self.key_heads * self.depth]
    }

    fn attention(self) -> AttentionOptions {
        AttentionOptions::new(self.heads)
            .with_key_heads(self.key_heads)
            .with_causal(true)
    }

    /// The range of weights that keeps a sum of `taps` rows of products near 1.
    fn weight_range(self, taps: usize) -> f32 {
        ((taps * self.width()) as f32).sqrt().recip()
    }

    /// Each row once.
    fn shuffled(self) -> Vec<u32> {
        let mut rows = Vec::from_iter(0..self.tokens as u32);
        fastrand::Rng::with_seed(9).shuffle(&mut rows);
        rows
    }
}

/// An operation with its settings.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each is named after its function or layer")]
pub enum Op {
    Attention,
    /// The last token, after the others.
    CachedAttention,
    RmsNorm,
    Rope {
        interleaved: bool,
    },
    Embedding,
    GatedProduct(Activation),
    /// A linear layer that ends in this.
    Fused(Activation),
    HalfLinear {
        brain: bool,
    },
    Conv1d,
    QuantizedMul,
    QuantizedCat,
    AvgPool,
    Upsample,
    Scatter(ScatterMode),
}

impl Op {
    /// Every one.
    pub fn all() -> Vec<Self> {
        use Activation::{GeluTanh, HardSigmoid, HardSwish, Sigmoid, Silu, Tanh};
        let activations = [Silu, Sigmoid, HardSwish, HardSigmoid, Tanh, GeluTanh];
        [
            &[
                Self::Attention,
                Self::CachedAttention,
                Self::RmsNorm,
                Self::Embedding,
            ][..],
            &[false, true].map(|interleaved| Self::Rope { interleaved }),
            &activations.map(Self::GatedProduct),
            &activations.map(Self::Fused),
            &[false, true].map(|brain| Self::HalfLinear { brain }),
            &[
                Self::Conv1d,
                Self::QuantizedMul,
                Self::QuantizedCat,
                Self::AvgPool,
                Self::Upsample,
            ],
            &[ScatterMode::Min, ScatterMode::Max, ScatterMode::Mul].map(Self::Scatter),
        ]
        .concat()
    }

    /// Its name, and what it runs on at `size`.
    pub fn label(self, size: Size) -> (&'static str, String) {
        let Size {
            tokens,
            heads,
            key_heads,
            depth,
            images: [_, channels, height, breadth],
        } = size;
        let (width, images) = (size.width(), format!("{channels}x{height}x{breadth}"));
        let (matrix, heads) = (
            format!("{tokens}x{width}"),
            format!("{heads}/{key_heads}x{depth}"),
        );
        match self {
            Self::Attention => ("attention", format!("{tokens} causal {heads}")),
            Self::CachedAttention => ("kv_cache", format!("1 of {tokens} {heads}")),
            Self::RmsNorm => ("rms_norm", matrix),
            Self::Rope { interleaved: false } => ("rope", format!("{matrix} halves")),
            Self::Rope { interleaved: true } => ("rope", format!("{matrix} interleaved")),
            Self::Embedding => ("embedding", matrix),
            Self::GatedProduct(activation) => ("gated_product", format!("{matrix} {activation:?}")),
            Self::Fused(activation) => (
                "linear_activation",
                format!("{matrix}x{width} {activation:?}"),
            ),
            Self::HalfLinear { brain: false } => ("linear_f16", format!("{matrix}x{width}")),
            Self::HalfLinear { brain: true } => ("linear_bf16", format!("{matrix}x{width}")),
            Self::Conv1d => ("conv1d", format!("3 taps {width}to{width} {tokens}")),
            Self::QuantizedMul => ("quantized_mul", format!("{images} by {channels}x1x1")),
            Self::QuantizedCat => ("quantized_cat", format!("2 of {images}")),
            Self::AvgPool => ("avg_pool2d", format!("2x2 {images}")),
            Self::Upsample => ("upsample_nearest2d", format!("2x {images}")),
            Self::Scatter(mode) => ("scatter_reduce", format!("{matrix} {mode:?}")),
        }
    }

    /// How far apart the two results may be. Operands are from -1 to 1, and results near that.
    pub fn tolerance(self) -> f32 {
        match self {
            Self::Upsample | Self::Scatter(_) => 0.0,
            Self::Attention | Self::CachedAttention | Self::RmsNorm | Self::GatedProduct(_) => 2e-6,
            // The angle is an f32 of up to the number of tokens.
            Self::Rope { .. } => 1e-4,
            // Half a code.
            Self::Embedding | Self::QuantizedMul | Self::QuantizedCat | Self::AvgPool => 0.0051,
            Self::Fused(_) => 0.015,
            // The benchmark's size reaches 0.0156.
            Self::Conv1d => 0.016,
            Self::HalfLinear { .. } => 0.03,
        }
    }
}

const EPSILON: f64 = 1e-5;
const ROPE_BASE: f64 = 1e4;

/// Those of the first operand, the second and the result. Each covers -1 to 1.
fn params() -> Result<[QParams; 3]> {
    Ok([
        QParams::u8(0.009, 120)?,
        QParams::u8(0.008, 127)?,
        QParams::u8(0.01, 140)?,
    ])
}
