//! The layers, with each kind of input, each activation and both kinds of output.

use fastrand::Rng;
use quantlane::{Activation, Array, LayerOptions, QConv2d, QLinear, QParams, QWeights, Quantized};

use super::arithmetic::{Byte, naive_quantize};
use super::product::{Conv, Matmul, image_tensor};
use super::rectify::naive_leaky_relu;
use super::weights::Kind;
use crate::support::{Tensor, assert_array, assert_same, packed, pick};

enum Input {
    Floats(Tensor<f32>),
    Codes(Tensor<u8>, QParams),
}

/// A layer, an input, and what must come of them.
struct Trial {
    weights: QWeights,
    options: LayerOptions,
    input: Input,
    output: Vec<usize>,
    /// The answer before the activation.
    affine: Vec<f32>,
    /// What the fused calls add: before the activation, and to the codes.
    residual: Input,
    joined: (Tensor<u8>, QParams),
    /// The parameters and the activation of that second sum.
    sum: (QParams, Activation),
}

impl Trial {
    /// `naive` gives the exact sums. The axes from `channel_axis` on have one dynamic range.
    fn draw(
        rng: &mut Rng,
        [input_shape, weights_shape, output]: [&[usize]; 3],
        channel_axis: usize,
        naive: impl Fn(&[i32], &[i8]) -> Vec<i32>,
    ) -> Self {
        let channels = weights_shape[0];
        let codes = Kind::draw(rng).weights(rng, channels, weights_shape[1..].iter().product());
        let magnitude = pick(rng, &[1e-10, 1e-4, 1e-3, 1e-2, 1.0]);
        let scales = Vec::from_iter((0..channels).map(|_| magnitude * (0.5 + rng.f32())));
        let bias = Vec::from_iter((0..channels).map(|_| rng.f32() * 8.0 - 4.0));
        let weights = QWeights::new(codes, weights_shape, &scales, Some(&bias)).unwrap();

        let leaky = Activation::LeakyRelu(pick(rng, &[0.0, 0.1, 4.0, -0.5]));
        let activations = [
            Activation::None,
            Activation::Relu,
            Activation::Relu6,
            leaky,
            Activation::Gelu,
            Activation::HardSwish,
            pick(rng, &super::activation::SMOOTH),
        ];
        let mut options = LayerOptions::new()
            .with_activation(pick(rng, &activations))
            .with_output(u8::params(rng));
        options.input = rng.bool().then(|| u8::params(rng));

        let slices: usize = input_shape[..channel_axis].iter().product();
        let (input, centred, input_scales) = if rng.u8(..3) == 0 {
            let (x, params) = (
                image_tensor::<u8>(rng, input_shape, Tensor::readable),
                u8::params(rng),
            );
            let centred = Vec::from_iter(
                x.values()
                    .iter()
                    .map(|&code| i32::from(code) - params.zero_point()),
            );
            (
                Input::Codes(x, params),
                centred,
                vec![params.scale(); slices],
            )
        } else {
            let x = floats(rng, input_shape);
            let (centred, scales) = encode(&x.values(), slices, options.input);
            (Input::Floats(x), centred, scales)
        };

        let pixels: usize = output[channel_axis + 1..].iter().product();
        let sums = naive(&centred, weights.codes()).into_iter().enumerate();
        let affine = Vec::from_iter(sums.map(|(i, sum)| {
            let (slice, channel) = (i / pixels / channels, i / pixels % channels);
            sum as f32 * scales[channel] * input_scales[slice] + bias[channel]
        }));
        let codes = |rng: &mut Rng| (image_tensor(rng, output, Tensor::readable), u8::params(rng));
        let residual = if rng.bool() {
            Input::Floats(floats(rng, output))
        } else {
            let (codes, params) = codes(rng);
            Input::Codes(codes, params)
        };
        Self {
            residual,
            joined: codes(rng),
            sum: (
                u8::params(rng),
                pick(rng, &[Activation::None, Activation::Relu]),
            ),
            weights,
            options,
            input,
            output: output.to_vec(),
            affine,
        }
    }

    /// The answer before the activation, with the residual.
    fn with_residual(&self) -> Vec<f32> {
        let residual = match &self.residual {
            Input::Floats(x) => x.values(),
            Input::Codes(x, params) => {
                let value = |code| (i32::from(code) - params.zero_point()) as f32 * params.scale();
                x.values().into_iter().map(value).collect()
            }
        };
        self.affine
            .iter()
            .zip(residual)
            .map(|(y, residual)| y + residual)
            .collect()
    }

    /// Judges the two outputs of each context, given what they are before the activation.
    fn judge(&self, affine: &[f32], results: Vec<(Array<f32>, Quantized<Array<u8>>)>) {
        let expected = match self.options.activation {
            Activation::None => affine.to_vec(),
            Activation::Relu => naive_leaky_relu(affine, 0.0),
            Activation::Relu6 => affine.iter().map(|x| x.clamp(0.0, 6.0)).collect(),
            Activation::LeakyRelu(slope) => naive_leaky_relu(affine, slope.into()),
            // It is an approximation, so the first context sets the bits for the others.
            Activation::Gelu => {
                let first = results[0].0.clone().into_vec();
                let pairs = affine.iter().zip(&first).step_by(1 + first.len() / 500);
                pairs.for_each(|(&x, &y)| assert_gelu(x, y));
                first
            }
            other => {
                let first = results[0].0.clone().into_vec();
                affine
                    .iter()
                    .zip(&first)
                    .for_each(|(&x, &y)| super::activation::assert_close(other, x, y));
                first
            }
        };
        let params = self.options.output.unwrap();
        let codes: Vec<u8> = expected
            .iter()
            .map(|&y| naive_quantize(y, params))
            .collect();
        for (floats, quantized) in results {
            assert_array(floats, &self.output, &expected);
            assert_eq!(quantized.params(), &params);
            assert_array(quantized.into_codes(), &self.output, &codes);
        }
    }
}

/// Mostly moderate values, since one that is wild decides the whole of a dynamic range.
fn floats(rng: &mut Rng, shape: &[usize]) -> Tensor<f32> {
    let mut x = image_tensor::<f32>(rng, shape, Tensor::readable);
    let (style, len) = (rng.u8(..8), x.data.len());
    for value in x.data.iter_mut() {
        let moderate = if value.abs() < 100.0 { *value } else { 0.0 };
        *value = match style {
            0 if value.is_finite() => *value,
            1 if rng.usize(..len) < 4 => *value,
            2 => moderate.abs(),
            3 => -moderate.abs() - 1.0,
            _ => moderate,
        };
    }
    x
}

/// The codes of `x` less their zero points, and the scale of each of its `slices`.
fn encode(x: &[f32], slices: usize, fixed: Option<QParams>) -> (Vec<i32>, Vec<f32>) {
    let (mut centred, mut scales) = (Vec::new(), Vec::new());
    for slice in 0..slices {
        let values = &x[slice * (x.len() / slices)..][..x.len() / slices];
        let params = fixed.or_else(|| {
            let [min, max] =
                [f32::min, f32::max].map(|keep| values.iter().copied().fold(0.0, keep));
            let finite = values.iter().all(|value| value.is_finite());
            finite.then(|| QParams::u8_spanning(min, max).unwrap())
        });
        scales.push(params.map_or(f32::NAN, QParams::scale));
        centred.extend(values.iter().map(|&value| {
            params.map_or(0, |params| {
                i32::from(naive_quantize::<u8>(value, params)) - params.zero_point()
            })
        }));
    }
    (centred, scales)
}

/// Checks that `y` is the GELU of `x`, within the documented bound.
#[track_caller]
pub fn assert_gelu(x: f32, y: f32) {
    if x == f32::NEG_INFINITY {
        return assert!(y.abs() <= 2e-6, "GELU({x}) is 0, not {y}");
    }
    if !x.is_finite() {
        return assert_same(&[y], &[x]);
    }
    // The normal distribution's series, whose terms have one sign. Past 8, its tail is below 1e-15.
    let (x, y) = (f64::from(x), f64::from(y));
    let z = x.clamp(-8.0, 8.0);
    let terms = (1..).scan(z, |term, n| {
        Some(std::mem::replace(
            term,
            *term * z * z / f64::from(2 * n + 1),
        ))
    });
    let series: f64 = terms.take_while(|term| term.abs() > 1e-17).sum();
    let exact = x * (0.5 + series * (-z * z / 2.0).exp() / std::f64::consts::TAU.sqrt());
    assert!(
        (y - exact).abs() <= 2e-6 * x.abs().max(1.0),
        "GELU({x}) is {exact}, not {y}"
    );
}

/// Evaluates `$body` with `$x` as a view of `$input`, whichever kind that is.
macro_rules! viewing {
    ($input:expr, $x:ident => $body:expr) => {
        match $input {
            Input::Floats(x) => {
                let $x = &x.view();
                $body
            }
            Input::Codes(x, params) => {
                let $x = &Quantized::new(x.view(), *params);
                $body
            }
        }
    };
}

/// Runs a trial on the layers that `$pack` makes, which share method names and no trait.
macro_rules! run {
    ($trial:ident, $pack:expr) => {{
        let (mut plain, mut with_residual) = (Vec::new(), Vec::new());
        let joined = Quantized::new($trial.joined.0.view(), $trial.joined.1);
        let (sum, activation) = $trial.sum;
        for (cx, layer) in packed($pack) {
            let (cx, layer) = (&cx, layer.with_options($trial.options).unwrap());
            assert_eq!(layer.to_weights(), $trial.weights);
            viewing!(&$trial.input, x => {
                let codes = layer.forward_quantized(cx, x).unwrap();
                let separate = quantlane::quantized_add(cx, &codes.view(), &joined, sum, activation).unwrap();
                let fused = layer.forward_quantized_add(cx, x, &joined, sum, activation).unwrap();
                assert_eq!(fused.params(), &sum);
                assert_array(fused.into_codes(), &$trial.output, &separate.into_codes().into_vec());
                plain.push((layer.forward(cx, x).unwrap(), codes));
                with_residual.push(viewing!(&$trial.residual, residual => (
                    layer.forward_residual(cx, x, residual).unwrap(),
                    layer.forward_residual_quantized(cx, x, residual).unwrap(),
                )));
            });
        }
        $trial.judge(&$trial.affine, plain);
        $trial.judge(&$trial.with_residual(), with_residual);
    }};
}

pub fn linear_layer(rng: &mut Rng, shape: &[usize]) {
    let mut matmul = Matmul::draw(rng, shape);
    // A layer's weights are never empty.
    matmul.depth = matmul.depth.max(1);
    linear_layer_of(rng, &matmul);
}

pub fn linear_layer_of(rng: &mut Rng, matmul: &Matmul) {
    let shapes = [
        &matmul.input()[..],
        &[matmul.outputs, matmul.depth],
        &matmul.output(),
    ];
    let trial = Trial::draw(rng, shapes, matmul.batch.len(), |x, weights| {
        matmul.naive(x, weights, &[])
    });
    run!(trial, |cx| QLinear::new(cx, &trial.weights));
}

pub fn conv2d_layer(rng: &mut Rng, shape: &[usize]) {
    let conv = Conv::draw(rng, shape);
    let shapes = [&conv.input[..], &conv.filters, &conv.output()];
    let trial = Trial::draw(rng, shapes, 1, |x, weights| conv.naive(x, weights, &[]));
    run!(trial, |cx| QConv2d::new(cx, &trial.weights, conv.options));
}
