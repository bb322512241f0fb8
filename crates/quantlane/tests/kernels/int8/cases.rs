//! Small inputs with their right answers spelled out.

use quantlane::{
    Activation, BatchNorm, Conv2dOptions, LayerOptions, PackedFilters, PackedMatrix, QConv2d,
    QLinear, QParams, QWeights, Quantized, View,
};

use super::gaussian;
use crate::check::layers::assert_gelu;
use crate::support::{assert_array, assert_same, contexts, packed};

#[test]
fn sums_do_not_saturate_at_16_bits() {
    let b = View::strided(&[127i8, -128], 0, &[4, 2], &[0, 1]).unwrap();
    for (cx, b) in packed(|cx| PackedMatrix::new(cx, &b, &[])) {
        let sums = quantlane::matmul_integer(&cx, &View::from(&[255u8; 4]), 0, &b);
        assert_array(sums.unwrap(), &[2], &[129_540, -130_560]);
    }
}

#[test]
fn a_broadcast_batch_repeats_the_result() {
    let x = [1.0f32, 2.0, 3.0, 4.0];
    for (cx, layer) in packed(|cx| QLinear::new(cx, &gaussian(&[3, 2]))) {
        let once = layer.forward(&cx, &View::new(&x, &[2, 2]).unwrap());
        let twice = layer.forward(&cx, &View::strided(&x, 0, &[2, 2, 2], &[0, 2, 1]).unwrap());
        assert_array(
            twice.unwrap(),
            &[2, 2, 3],
            &once.unwrap().into_vec().repeat(2),
        );
    }
}

#[test]
fn padding_holds_the_zero_point() {
    let options = Conv2dOptions::new().with_padding([1; 4]);
    // Depthwise, two products, and Winograd's.
    for channels in [1, 2, 16, 32] {
        let w = View::strided(&[1i8], 0, &[channels, channels, 3, 3], &[0; 4]).unwrap();
        let x = View::strided(
            &[101u8, 102, 103, 104],
            0,
            &[1, channels, 2, 2],
            &[0, 0, 2, 1],
        )
        .unwrap();
        for (cx, w) in packed(|cx| PackedFilters::new(cx, &w, &[], options)) {
            let sums = quantlane::conv2d_integer(&cx, &x, 100, &w).unwrap();
            assert_array(sums, x.shape(), &vec![10 * channels as i32; 4 * channels]);
        }
    }
}

#[test]
fn a_tiny_scale_keeps_the_bias() {
    let weights = QWeights::new(vec![0; 2], &[1, 2], &[1e-10], Some(&[2.0])).unwrap();
    let x = Quantized::new(View::from(&[9u8, 200]), QParams::u8(0.25, 0).unwrap());
    for (cx, layer) in packed(|cx| QLinear::new(cx, &weights)) {
        assert_array(layer.forward(&cx, &x).unwrap(), &[1], &[2.0]);
    }
}

/// The outputs of a linear layer for each row of `x`, then of a convolution for each as an image.
fn through_both_layers(x: &[f32], depth: usize, activation: Activation) -> Vec<Vec<f32>> {
    let (rows, options) = (
        x.len() / depth,
        LayerOptions::new().with_activation(activation),
    );
    let weights = [&[5, depth][..], &[5, depth, 1, 1]].map(gaussian);
    let outputs = contexts().flat_map(|cx| {
        let linear = QLinear::new(&cx, &weights[0]).unwrap();
        let conv = QConv2d::new(&cx, &weights[1], Conv2dOptions::new()).unwrap();
        [
            linear
                .with_options(options)
                .unwrap()
                .forward(&cx, &View::new(x, &[rows, depth]).unwrap()),
            conv.with_options(options)
                .unwrap()
                .forward(&cx, &View::new(x, &[rows, depth, 1, 1]).unwrap()),
        ]
    });
    outputs.map(|y| y.unwrap().into_vec()).collect()
}

#[test]
fn a_row_does_not_depend_on_its_batch() {
    let x = [0.25, 1.0, 2.55, 0.0, 0.0, 255.0, 0.0, 0.0, 0.0];
    let [alone, beside] = [&x[..3], &x].map(|x| through_both_layers(x, 3, Activation::None));
    for (alone, beside) in alone.iter().zip(beside) {
        assert_same(&beside[..5], alone);
        assert_eq!(beside[10..], [0.0; 5]);
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_only_its_row() {
    const DEPTH: usize = 41;
    let clean = Vec::from_iter((0..3 * DEPTH).map(|i| i as f32 % 7.0 - 2.0));
    let activations = [
        Activation::None,
        Activation::Relu,
        Activation::Relu6,
        Activation::LeakyRelu(0.1),
        Activation::Gelu,
    ];
    for activation in activations {
        let mut expected = through_both_layers(&clean, DEPTH, activation).remove(0);
        assert!(expected.iter().all(|y| y.is_finite()));
        expected[5..10].fill(f32::NAN);
        for wild in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            for at in DEPTH..2 * DEPTH {
                let mut x = clean.clone();
                x[at] = wild;
                for y in through_both_layers(&x, DEPTH, activation) {
                    assert_same(&y, &expected);
                }
            }
        }
    }
}

#[test]
fn a_dynamic_range_includes_zero() {
    for (min, max, scale, zero) in [
        (1.0, 255.0, 1.0, 0),
        (-510.0, -3.0, 2.0, 255),
        (-2.5, 252.5, 1.0, 2),
        (0.0, 0.0, f32::MIN_POSITIVE, 0),
    ] {
        assert_eq!(
            QParams::u8_spanning(min, max).unwrap(),
            QParams::u8(scale, zero).unwrap()
        );
    }
}

#[test]
fn a_batch_norm_is_folded_before_quantizing() {
    let weight = View::new(&[127.0f32, -2.5, 254.0, 7.0, 0.0, 0.0], &[3, 2]).unwrap();
    let norm = BatchNorm::new(&[1.0, 2.0, 3.0], &[3.0, 15.0, 0.0], 1.0);
    let affine = norm.with_affine(&[4.0, -2.0, 0.0], &[10.0, 20.0, 30.0]);
    let tiny = f32::MIN_POSITIVE;
    for (norm, sign, scales, bias) in [
        (None, 1, [1.0, 2.0, tiny], [5.0, 10.0, 1.0]),
        (Some(norm), 1, [0.5, 0.5, tiny], [2.0, 2.0, -2.0]),
        (Some(affine), -1, [2.0, 1.0, tiny], [18.0, 16.0, 30.0]),
    ] {
        for cx in contexts() {
            let folded = QWeights::from_float(&cx, &weight, Some(&[5.0, 10.0, 1.0]), norm).unwrap();
            assert_eq!(folded.codes(), [127, -2, 127 * sign, 4 * sign, 0, 0]);
            assert_eq!((folded.scales(), folded.bias()), (&scales[..], &bias[..]));
        }
    }
}

/// The hash was taken on x86-64, and holds other CPUs to the same bits.
#[test]
fn gelu_is_within_its_bound_and_the_same_everywhere() {
    let fine = (-14_000..=14_000).map(|i| i as f32 / 1000.0);
    let every_magnitude = (0..255 * 8)
        .map(|i| f32::from_bits(i << 20))
        .flat_map(|x| [x, -x]);
    let x = Vec::from_iter(fine.chain(every_magnitude));
    // With no weights, the activation sees the bias.
    let weights = QWeights::new(vec![0; x.len()], &[x.len(), 1], &[1.0], Some(&x)).unwrap();
    let options = LayerOptions::new().with_activation(Activation::Gelu);
    for (cx, layer) in packed(|cx| QLinear::new(cx, &weights)?.with_options(options)) {
        let y = layer
            .forward(&cx, &View::from(&[0.0f32]))
            .unwrap()
            .into_vec();
        x.iter().zip(&y).for_each(|(&x, &y)| assert_gelu(x, y));
        let hash = y.iter().fold(0u64, |hash, y| {
            (hash.rotate_left(5) ^ u64::from(y.to_bits())).wrapping_mul(0x100_0000_01b3)
        });
        assert_eq!(hash, 11_845_917_990_874_608_969, "{cx:?}");
    }
}
