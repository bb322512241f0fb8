//! Tiny seeded ResNets in timm's layout, and their arithmetic as plain loops.

use serde_json::{Value, json};

use crate::suite::fixtures::Tensors;

pub const SIDE: usize = 40;
pub const MEAN: [f32; 3] = [0.4, 0.5, 0.6];
pub const STD: [f32; 3] = [0.2, 0.25, 0.3];
pub const NAMES: [&str; 7] = ["ant", "bee", "cow", "doe", "eel", "fox", "gnu"];

/// Each block's name, width and stride. Both kinds of shortcut occur.
const BLOCKS: [(&str, usize, usize); 6] = [
    ("layer1.0", 8, 1),
    ("layer2.0", 12, 2),
    ("layer2.1", 12, 1),
    ("layer3.0", 16, 2),
    ("layer4.0", 24, 2),
    ("layer4.1", 24, 1),
];

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Basic,
    Bottleneck,
}

impl Kind {
    /// The kernel and the stride of each convolution in a block of that stride.
    fn branch(self, stride: usize) -> Vec<(usize, usize)> {
        match self {
            Self::Basic => vec![(3, stride), (3, 1)],
            Self::Bottleneck => vec![(1, 1), (3, stride), (1, 1)],
        }
    }
}

pub struct Tiny {
    pub config: Value,
    pub tensors: Tensors,
    kind: Kind,
    rng: fastrand::Rng,
}

/// Channels of square, row-major pixels.
pub type Image = Vec<Vec<f64>>;

impl Tiny {
    pub fn new(kind: Kind) -> Self {
        let mut model = Self {
            config: json!({
                "architecture": "resnet14",
                "num_classes": NAMES.len(),
                "label_names": NAMES,
                "pretrained_cfg": {
                    "input_size": [3, SIDE, SIDE],
                    "interpolation": "bicubic",
                    "crop_pct": 1.0,
                    "mean": MEAN,
                    "std": STD,
                },
            }),
            tensors: Tensors::new(),
            kind,
            rng: fastrand::Rng::with_seed(5),
        };
        let mut channels = 8;
        model.add_conv("conv1", "bn1", [channels, 3, 7, 7]);
        for (block, width, stride) in BLOCKS {
            if stride > 1 {
                let [conv, norm] = [0, 1].map(|i| format!("{block}.downsample.{i}"));
                model.add_conv(&conv, &norm, [width, channels, 1, 1]);
            }
            for (i, (kernel, _)) in (1..).zip(kind.branch(stride)) {
                let [conv, norm] = ["conv", "bn"].map(|layer| format!("{block}.{layer}{i}"));
                model.add_conv(&conv, &norm, [width, channels, kernel, kernel]);
                channels = width;
            }
        }
        model.add("fc.weight", &[NAMES.len(), channels], 0.0, 0.2);
        model.add("fc.bias", &[NAMES.len()], 0.0, 0.2);
        model
    }

    /// Adds a tensor whose values lie within `spread` of `centre`.
    pub fn add(&mut self, name: &str, shape: &[usize], centre: f32, spread: f32) {
        let value = |_| centre + spread * (2.0 * self.rng.f32() - 1.0);
        let values = (0..shape.iter().product::<usize>()).map(value).collect();
        self.tensors.insert(name.into(), (shape.into(), values));
    }

    fn add_conv(&mut self, conv: &str, norm: &str, shape: [usize; 4]) {
        let depth = shape[1..].iter().product::<usize>() as f32;
        self.add(&format!("{conv}.weight"), &shape, 0.0, (3.0 / depth).sqrt());
        let parts = [
            ("weight", 1.0),
            ("bias", 0.0),
            ("running_mean", 0.0),
            ("running_var", 1.0),
        ];
        for (part, centre) in parts {
            self.add(&format!("{norm}.{part}"), &shape[..1], centre, 0.3);
        }
    }

    /// Each class's probability, for a normalized image.
    pub fn probabilities(&self, x: &Image) -> Vec<f64> {
        let stem = relu(self.conv(x, "conv1", "bn1", 2));
        let pool = |x: &Vec<f64>| windows(x, 3, 2, |max, _, value| value.max(max));
        let mut x: Image = stem.iter().map(pool).collect();
        for (block, _, stride) in BLOCKS {
            let mut y = x.clone();
            for (i, (_, stride)) in (1..).zip(self.kind.branch(stride)) {
                let [conv, norm] = ["conv", "bn"].map(|layer| format!("{block}.{layer}{i}"));
                y = self.conv(&if i > 1 { relu(y) } else { y }, &conv, &norm, stride);
            }
            if stride > 1 {
                let [conv, norm] = [0, 1].map(|i| format!("{block}.downsample.{i}"));
                x = self.conv(&x, &conv, &norm, stride);
            }
            x = relu(x.into_iter().zip(y).map(|(x, y)| add(x, y)).collect());
        }
        let odds = (0..NAMES.len()).map(|class| {
            let terms = x.iter().enumerate().map(|(i, channel)| {
                let mean = channel.iter().sum::<f64>() / channel.len() as f64;
                mean * self.at("fc.weight", class * x.len() + i)
            });
            (terms.sum::<f64>() + self.at("fc.bias", class)).exp()
        });
        let total: f64 = odds.clone().sum();
        odds.map(|odds| odds / total).collect()
    }

    fn at(&self, tensor: &str, index: usize) -> f64 {
        self.tensors[tensor].1[index].into()
    }

    fn conv(&self, x: &Image, conv: &str, norm: &str, stride: usize) -> Image {
        let (shape, weights) = &self.tensors[&format!("{conv}.weight")];
        let window = shape[2] * shape[3];
        let filters = weights.chunks(shape[1] * window).enumerate();
        let output = |(out, filter): (usize, &[f32])| {
            let planes = x.iter().zip(filter.chunks(window)).map(|(x, weights)| {
                windows(x, shape[2], stride, |sum, i, value| {
                    sum + value * f64::from(weights[i])
                })
            });
            let part = |part| self.at(&format!("{norm}.{part}"), out);
            let factor = part("weight") / (part("running_var") + 1e-5).sqrt();
            let (mean, bias) = (part("running_mean"), part("bias"));
            let sums = planes.reduce(add).unwrap().into_iter();
            sums.map(|sum| (sum - mean) * factor + bias).collect()
        };
        filters.map(output).collect()
    }
}

/// Folds each centred window, from zero, over the places and values that lie inside `plane`.
fn windows(
    plane: &[f64],
    kernel: usize,
    stride: usize,
    fold: impl Fn(f64, usize, f64) -> f64,
) -> Vec<f64> {
    let side = plane.len().isqrt();
    let inside = |at: usize| at.checked_sub(kernel / 2).filter(|&at| at < side);
    let starts = || (0..side).step_by(stride);
    let corners = starts().flat_map(|top| starts().map(move |left| (top, left)));
    let window = |(top, left): (usize, usize)| {
        (0..kernel * kernel).fold(0.0, |sofar, i| {
            match (inside(top + i / kernel), inside(left + i % kernel)) {
                (Some(row), Some(column)) => fold(sofar, i, plane[row * side + column]),
                _ => sofar,
            }
        })
    };
    corners.map(window).collect()
}

fn add(a: Vec<f64>, b: Vec<f64>) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

fn relu(mut x: Image) -> Image {
    x.iter_mut()
        .flatten()
        .for_each(|value| *value = value.max(0.0));
    x
}
