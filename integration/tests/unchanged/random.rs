//! Random graphs against Burn's own answer, and the invariants of every quantized model.
//!
//! Any value may have several readers or be an output, and any layer may run twice.

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::activation::{gelu, relu, sigmoid, silu, softmax};
use burn::tensor::{DType, Device, Tensor};
use burn_nn::conv::{Conv2d, Conv2dConfig};
use burn_nn::pool::MaxPool2dConfig;
use burn_nn::{
    BatchNorm, LayerNorm, LayerNormConfig, Linear, LinearConfig, PaddingConfig2d, RmsNorm,
    RmsNormConfig,
};
use fastrand::Rng;
use quantlane_burn::Compiled;
use quantlane_integration::stock::{batch_norm, floats};

use crate::{error, values};

const CHANNELS: usize = 4;
const WIDTH: usize = 48;

#[derive(Module, Debug)]
struct Layers {
    linear: [Linear; 3],
    conv: [Conv2d; 3],
    batch_norm: BatchNorm,
    layer_norm: LayerNorm,
    rms_norm: RmsNorm,
}

/// Gives each weight seeded values of this type.
struct Seeded(u64, DType);

impl ModuleMapper for Seeded {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        self.0 += 1;
        param.map(|x| {
            if D == 1 {
                x
            } else {
                floats(x.dims(), self.0) * 0.25
            }
            .cast(self.1)
        })
    }
}

impl Layers {
    fn new(seed: u64, dtype: DType) -> Self {
        let device = &Device::flex();
        let conv = |bias| {
            Conv2dConfig::new([CHANNELS; 2], [3, 3])
                .with_padding(PaddingConfig2d::Same)
                .with_bias(bias)
                .init(device)
        };
        let mut layers = Self {
            linear: [true, true, false]
                .map(|bias| LinearConfig::new(WIDTH, WIDTH).with_bias(bias).init(device)),
            conv: [true, false, false].map(conv),
            batch_norm: batch_norm(CHANNELS),
            layer_norm: LayerNormConfig::new(WIDTH).init(device),
            rms_norm: RmsNormConfig::new(WIDTH).init(device),
        };
        let bias = |len, own| Some(Param::from_tensor(floats([len], seed + own) * 0.2));
        (
            layers.linear[0].bias,
            layers.linear[1].bias,
            layers.conv[0].bias,
        ) = (bias(WIDTH, 0), bias(WIDTH, 1), bias(CHANNELS, 2));
        layers.valid().map(&mut Seeded(100 * seed, dtype))
    }

    /// The graph of `seed`. Each value is `[n, CHANNELS, rows, WIDTH]`, so it is both images and heads of tokens.
    fn forward(&self, seed: u64, x: Tensor<4>) -> Vec<Tensor<4>> {
        let (mut rng, mut all) = (Rng::with_seed(seed), vec![x]);
        for step in 0..rng.usize(3..10) {
            // Mostly the last, or few patterns would arise.
            let [x, y, z] = [3, 1, 1].map(|odds| {
                all[if rng.u8(..4) < odds {
                    step
                } else {
                    rng.usize(..=step)
                }]
                .clone()
            });
            all.push(match rng.usize(..if step == 0 { 6 } else { 22 }) {
                layer @ 0..3 => self.linear[layer].forward(x),
                layer @ 3..6 => self.conv[layer - 3].forward(x),
                6 | 7 => self.batch_norm.forward(x),
                8 | 9 => relu(x),
                10 => gelu(x),
                11 => silu(x) * y,
                12 => x * sigmoid(y),
                13..16 => x + y,
                16 => self.layer_norm.forward(x),
                17 => self.rms_norm.forward(x),
                18 => softmax(x.matmul(y.transpose()) / 30.0, 3).matmul(z),
                19 => MaxPool2dConfig::new([3, 3])
                    .with_strides([1, 1])
                    .with_padding(PaddingConfig2d::Same)
                    .init()
                    .forward(x),
                20 => Tensor::cat(vec![x, y], 1).narrow(1, 2, CHANNELS),
                _ => x.flip([2]),
            });
        }
        let last = all.len() - 1;
        all.into_iter()
            .enumerate()
            .filter(|&(i, _)| i == 1 && seed.is_multiple_of(4) || i == last || rng.u8(..6) == 0)
            .map(|(_, x)| x)
            .collect()
    }
}

fn bits(outputs: &[Tensor<4>]) -> Vec<Vec<f32>> {
    outputs.iter().map(values).collect()
}

#[track_caller]
fn assert_follows(found: &[Tensor<4>], exact: &[Tensor<4>], limit: f32, case: &str) {
    assert_eq!(found.len(), exact.len());
    for (found, exact) in found.iter().zip(exact) {
        let error = error(&values(found), &values(exact));
        assert!(
            error <= limit && found.dtype() == exact.dtype(),
            "{case}: an error of {error}, in {:?}",
            found.dtype()
        );
    }
}

fn check(seed: u64, dtype: DType, rounding: f32) -> quantlane::Result<()> {
    let (model, mut rng) = (
        [0, 1].map(|own| Layers::new(seed + own, dtype)),
        Rng::with_seed(seed),
    );
    // The flag chooses a graph that no sample takes. A calibrated range would not fit it, so it then has other layers.
    let calibrates = rng.u8(..3) > 0;
    let forward = move |model: &[Layers; 2], (x, other): (Tensor<4>, bool)| {
        let (own, layers) = (
            model[0].linear[0].forward(x.clone()),
            &model[usize::from(other && calibrates)],
        );
        [layers.forward(seed + 1000 * u64::from(other), x), vec![own]].concat()
    };
    let [sample, wider, missed] = [(1, 3, false), (2, 5, false), (1, 3, true)]
        .map(|(n, rows, other)| (floats([n, CHANNELS, rows, WIDTH], seed).cast(dtype), other));
    let mut compiled = Compiled::new(model.clone(), forward, &sample)?;
    let case = format!("seed {seed} in {dtype:?}: {:?}", compiled.steps(&sample)?);
    let samples = [sample, wider];
    for x in &samples {
        assert_follows(
            &compiled.forward(x.clone())?,
            &forward(&model, x.clone()),
            rounding,
            &case,
        );
    }

    if calibrates {
        compiled.calibrate(&samples)?;
    }
    for name in Vec::from_iter(
        compiled
            .names()
            .filter(|_| rng.u8(..5) == 0)
            .map(str::to_owned),
    ) {
        compiled.keep_float(&name)?;
    }
    let report = compiled.report(&samples[..1])?;
    compiled.quantize()?;
    let file = compiled.to_file()?;
    let rows = report
        .layers
        .iter()
        .map(|row| row.file_bytes)
        .chain(report.floats.iter().map(|tensor| tensor.bytes));
    assert_eq!(
        [rows.sum::<usize>() + report.header_bytes, report.file_bytes],
        [file.to_bytes()?.len(); 2],
        "{case}"
    );

    let loaded = Compiled::load_file(file, [0, 1].map(|other| Layers::new(other, dtype)), forward)?;
    for x in samples.into_iter().chain([missed]) {
        let y = compiled.forward(x.clone())?;
        assert_follows(&y, &forward(&model, x.clone()), rounding + 0.06, &case);
        assert_eq!(bits(&loaded.forward(x)?), bits(&y), "{case}");
    }
    Ok(())
}

#[test]
fn in_f32() {
    (0..120).for_each(|seed| {
        check(seed, DType::F32, 1e-5).unwrap_or_else(|error| panic!("seed {seed}: {error}"))
    });
}

#[test]
fn in_half_floats() {
    for (first, dtype, rounding) in [(200, DType::F16, 0.005), (300, DType::BF16, 0.04)] {
        (first..first + 25).for_each(|seed| {
            check(seed, dtype, rounding).unwrap_or_else(|error| panic!("seed {seed}: {error}"))
        });
    }
}
