//! A float layer as plain numbers, and how far its quantized form may stray from it.

use quantlane::Conv2dOptions;

use super::{Image, Shape};
use crate::host::{DType, Host};

/// A float layer. Its parameters are exact in every float type.
#[derive(Clone, Debug)]
pub struct Spec {
    /// `[out, in / groups, h, w]`, which is `[out, in, 1, 1]` for a linear layer.
    pub shape: Shape,
    /// `None` for a linear layer.
    pub conv: Option<Conv2dOptions>,
    pub dtype: DType,
    pub weight: Vec<f64>,
    pub bias: Option<Vec<f64>>,
    pub norm: Option<Norm>,
}

#[derive(Clone, Debug)]
pub struct Norm {
    pub mean: Vec<f64>,
    pub variance: Vec<f64>,
    pub gamma: Vec<f64>,
    pub beta: Vec<f64>,
}

impl Norm {
    /// Large enough that leaving it out would show.
    pub const EPSILON: f64 = 0.5;
}

fn sample(len: usize, seed: u64) -> Vec<f64> {
    Host::sample(DType::F32, [1, 1, len], seed).values
}

impl Spec {
    pub fn linear(inputs: usize, outputs: usize) -> Self {
        Self {
            conv: None,
            ..Self::conv([outputs, inputs, 1, 1], Conv2dOptions::new())
        }
    }

    /// Neighbouring channels differ in size, so that each needs its own scale.
    pub fn conv(shape: Shape, options: Conv2dOptions) -> Self {
        let len = shape.iter().product();
        let weight = sample(len, 10).into_iter().enumerate();
        Self {
            shape,
            conv: Some(options),
            dtype: DType::F32,
            weight: weight
                .map(|(i, w)| w / f64::from(32 << (i * shape[0] / len % 3)))
                .collect(),
            bias: Some(sample(shape[0], 11)),
            norm: None,
        }
    }

    pub fn with_norm(self) -> Self {
        let scaled =
            |seed, f: fn(f64) -> f64| sample(self.shape[0], seed).into_iter().map(f).collect();
        let norm = Norm {
            mean: scaled(12, |x| x),
            variance: scaled(13, |x| x.abs() / 16.0),
            gamma: scaled(14, |x| x / 16.0),
            beta: scaled(15, |x| x),
        };
        Self {
            norm: Some(norm),
            ..self
        }
    }

    /// Convolutions that between them use every option, and each path of the kernels.
    pub fn convolutions<I: Image>() -> Vec<Self> {
        let plain = Conv2dOptions::new();
        let padded = plain.with_padding([1; 4]);
        let mut all = vec![
            ([5, 3, 3, 3], plain),
            ([19, 7, 1, 1], plain),
            ([6, 4, 1, 1], plain.with_stride([2, 2])),
            ([17, 5, 3, 3], padded),
            ([4, 3, 3, 2], padded.with_stride([2, 2])),
            (
                [4, 2, 3, 3],
                plain.with_padding([2; 4]).with_dilation([2, 2]),
            ),
            ([6, 2, 3, 3], padded.with_groups(3)),
            ([35, 1, 3, 3], padded.with_groups(35)),
            ([5, 1, 5, 5], padded.with_groups(5).with_stride([2, 2])),
            ([8, 1, 3, 3], padded.with_groups(4)),
        ];
        if I::HAS_UNEVEN_WINDOWS {
            let uneven = plain
                .with_padding([0, 1, 2, 3])
                .with_stride([1, 2])
                .with_dilation([2, 1]);
            all.extend([
                ([4, 3, 2, 3], uneven),
                ([3, 1, 2, 3], uneven.with_groups(3)),
            ]);
        }
        all.into_iter()
            .map(|(shape, options)| Self::conv(shape, options))
            .collect()
    }

    /// A shape that the layer takes.
    pub fn input(&self) -> Shape {
        match self.conv {
            Some(options) => [2, self.shape[1] * options.groups, 6, 9],
            None => [2, 3, 5, self.shape[1]],
        }
    }

    /// The number of products in one output.
    pub fn depth(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// The most that an output of `channel` may differ from the float layer's, for inputs no
    /// larger than `x_max` that are quantized with a scale of at most `sx`.
    ///
    /// Let `w` be the channel's `k` weights with the batch norm folded in, and `sw = max|w| / 127`.
    /// Rounding to nearest moves an input by `|dx| <= sx / 2` and a weight by `|dw| <= sw / 2`. The
    /// integer sum is exact, so a product is off by `w dx + x dw + dx dw`, and the output by at most
    ///
    /// `sum|w| sx / 2 + k (x_max + sx / 2) sw / 2`.
    ///
    /// The two layers also round to f32, fewer than `k + 16` times between them, each time by at
    /// most `EPSILON / 2` of the sum of the terms' sizes.
    pub fn error_bound(&self, channel: usize, x_max: f64, sx: f64) -> f64 {
        let (factor, offsets) = self.norm.as_ref().map_or((1.0, 0.0), |norm| {
            let factor =
                norm.gamma[channel].abs() / (norm.variance[channel] + Norm::EPSILON).sqrt();
            (
                factor,
                norm.mean[channel].abs() * factor + norm.beta[channel].abs(),
            )
        });
        let weights = self.weight.chunks(self.depth()).nth(channel).unwrap();
        let sizes = weights.iter().map(|w| w.abs() * factor);
        let (sum, sw) = (
            sizes.clone().sum::<f64>(),
            sizes.fold(0.0, f64::max) / 127.0,
        );
        let k = self.depth() as f64;
        let bias = self.bias.as_ref().map_or(0.0, |bias| bias[channel].abs());
        let terms = sum * x_max + bias * factor + offsets;
        sum * sx / 2.0
            + k * (x_max + sx / 2.0) * sw / 2.0
            + (k + 16.0) * f64::from(f32::EPSILON) / 2.0 * terms
    }
}
