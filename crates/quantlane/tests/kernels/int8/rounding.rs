//! Layers divide by a scale with two fused multiply-adds where they can. That must give the codes
//! of true division on both sides of every tie, and at the edges of the range where it is used.

use fastrand::Rng;
use quantlane::{Activation, LayerOptions, QLinear, QParams, QWeights, Quantized, View};

use crate::check::arithmetic::naive_quantize;
use crate::support::{assert_array, packed};

/// Scales of every size, with those on both sides of each limit and with awkward mantissas.
fn scales() -> Vec<f32> {
    let mut rng = Rng::with_seed(1);
    let limits = [f32::MIN_POSITIVE.next_up(), 1e-18, 1.0, 1e18, 1e35];
    let limits = limits
        .into_iter()
        .flat_map(|scale| [scale.next_down(), scale, scale.next_up()]);
    let any = std::iter::repeat_with(|| f32::from_bits(rng.u32(1 << 23..243 << 23)));
    limits.chain(any.take(40)).collect()
}

/// The floats within three of each tie from `steps.start` to `steps.end`.
fn around_ties(scale: f32, steps: std::ops::Range<i32>) -> Vec<f32> {
    let near = |step: i32| {
        let tie = ((step as f32 + 0.5) * scale).to_bits();
        (tie - 3..=tie + 3).map(f32::from_bits)
    };
    steps.flat_map(near).collect()
}

#[test]
fn output_codes_are_those_of_true_division() {
    let x = Quantized::new(
        View::new(&[0u8; 7], &[7, 1]).unwrap(),
        QParams::u8(1.0, 0).unwrap(),
    );
    for (i, scale) in scales().into_iter().enumerate() {
        let output = QParams::u8(scale, [0, 255, 101][i % 3]).unwrap();
        let mut bias = around_ties(scale, -output.zero_point() - 2..258 - output.zero_point());
        // Quotients that pass i16, and i32.
        bias.extend(
            [[4e4, -4e4], [1.0, -1.0], [3e9, -3e9], [1.0, -1.0]][i % 4]
                .map(|steps: f32| (steps * scale).clamp(f32::MIN, f32::MAX)),
        );
        // With no weights, the output is the bias.
        let tiny = (scale * 1e-6).max(f32::MIN_POSITIVE);
        let weights =
            QWeights::new(vec![0; bias.len()], &[bias.len(), 1], &[tiny], Some(&bias)).unwrap();
        let expected = Vec::from_iter(bias.iter().map(|&y| naive_quantize::<u8>(y, output)));
        let options = LayerOptions::new().with_output(output);
        for (cx, layer) in packed(|cx| QLinear::new(cx, &weights)?.with_options(options)) {
            let codes = layer.forward_quantized(&cx, &x).unwrap().into_codes();
            assert_array(codes, &[7, bias.len()], &expected.repeat(7));
        }
    }
}

#[test]
fn dynamic_codes_are_those_of_true_division() {
    const DEPTH: usize = 64;
    let identity = Vec::from_iter((0..DEPTH * DEPTH).map(|i| i8::from(i / DEPTH == i % DEPTH)));
    let weights = QWeights::new(identity, &[DEPTH; 2], &[1.0], None).unwrap();
    let layers = packed(|cx| QLinear::new(cx, &weights));
    for scale in scales() {
        let range = [-100.0 * scale, 155.0 * scale];
        let params = QParams::u8_spanning(range[0], range[1]).unwrap();
        let ties = around_ties(params.scale(), -99..154);
        let x = Vec::from_iter(
            ties.chunks_exact(DEPTH - 2)
                .flat_map(|ties| [ties, &range].concat()),
        );
        let step = |&x: &f32| i32::from(naive_quantize::<u8>(x, params)) - params.zero_point();
        let expected = Vec::from_iter(x.iter().map(|x| step(x) as f32 * params.scale()));
        let shape = [x.len() / DEPTH, DEPTH];
        for (cx, layer) in &layers {
            assert_array(
                layer.forward(cx, &View::new(&x, &shape).unwrap()).unwrap(),
                &shape,
                &expected,
            );
        }
    }
}

/// A sum far past the output's range must saturate, and not wrap in the conversion to integers.
#[test]
fn a_huge_result_saturates() {
    let weights = QWeights::new([127, -128].repeat(32), &[64, 1], &[1.0], None).unwrap();
    for input_scale in [1.0, 1e4, 2e4, 7e4, 1e30, f32::MAX] {
        let x = View::new(&[255u8; 6], &[6, 1]).unwrap();
        let x = Quantized::new(x, QParams::u8(input_scale, 0).unwrap());
        for (activation, codes) in [
            (Activation::None, [255, 0]),
            (Activation::Relu, [255, 9]),
            (Activation::Relu6, [15, 9]),
        ] {
            let output = QParams::u8(1.0, 9).unwrap();
            let options = LayerOptions::new()
                .with_output(output)
                .with_activation(activation);
            for (cx, layer) in packed(|cx| QLinear::new(cx, &weights)?.with_options(options)) {
                let y = layer.forward_quantized(&cx, &x).unwrap().into_codes();
                assert_array(y, &[6, 64], &codes.repeat(6 * 32));
            }
        }
    }
}
