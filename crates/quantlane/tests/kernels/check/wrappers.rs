//! The layers that are another layer on other operands.

use fastrand::Rng;
use quantlane::{
    Activation, Context, Conv1dOptions, HalfFloat, LayerNorm, LayerOptions, QConv1d, QConv2d,
    QLinear, QParams, QWeights, RmsNorm, View, bf16, f16,
};

use super::transformer::moderate;
use crate::support::{Tensor, Value, assert_array, packed, unthreaded};

pub(super) fn weights(rng: &mut Rng, shape: &[usize]) -> QWeights {
    let codes = (0..shape.iter().product())
        .map(|_| rng.i8(-60..60))
        .collect();
    QWeights::new(codes, shape, &[0.01], Some(&vec![0.5; shape[0]])).unwrap()
}

pub fn conv1d_layer(rng: &mut Rng, shape: &[usize]) {
    let [groups, inputs, outputs, taps, stride, dilation] = [(); 6].map(|()| rng.usize(1..=3));
    let window = Conv1dOptions::new()
        .with_stride(stride)
        .with_dilation(dilation)
        .with_groups(groups);
    let window = window.with_padding([rng.usize(..3), rng.usize(..3)]);
    let input @ [n, c, len] = [
        shape.len() % 3,
        groups * inputs,
        7 + shape.iter().sum::<usize>() % 300,
    ];
    let (x, line) = (
        moderate(rng, &input, 3.0),
        weights(rng, &[groups * outputs, inputs, taps]),
    );
    let options = LayerOptions::new()
        .with_activation(Activation::Relu)
        .with_output(QParams::u8(0.02, 3).unwrap());

    let (cx, values) = (unthreaded().next().unwrap(), x.values());
    let image = QWeights::new(
        line.codes().to_vec(),
        &[groups * outputs, inputs, 1, taps],
        line.scales(),
        Some(line.bias()),
    );
    let conv = QConv2d::new(&cx, &image.unwrap(), window.into())
        .unwrap()
        .with_options(options)
        .unwrap();
    let image = View::new(&values, &[n, c, 1, len]).unwrap();
    let floats = conv.forward(&cx, &image).unwrap();
    let codes = conv
        .forward_residual_quantized(&cx, &image, &floats.view())
        .unwrap()
        .into_codes()
        .into_vec();
    let (output, floats) = (
        [0, 1, 3].map(|axis| floats.shape()[axis]),
        floats.into_vec(),
    );

    for (cx, layer) in packed(|cx| QConv1d::new(cx, &line, window)?.with_options(options)) {
        assert_array(layer.forward(&cx, &x.view()).unwrap(), &output, &floats);
        let y =
            layer.forward_residual_quantized(&cx, &x.view(), &View::new(&floats, &output).unwrap());
        assert_array(y.unwrap().into_codes(), &output, &codes);
        assert_eq!(
            (layer.conv_options(), layer.try_to_weights().unwrap()),
            (window, line.clone())
        );
    }
}

/// `forward_half` is the f32 call, cast.
pub fn halves(rng: &mut Rng, shape: &[usize]) {
    fn check<T: Value + HalfFloat>(
        rng: &mut Rng,
        shape: &[usize],
        wide: fn(T) -> f32,
        narrow: fn(f32) -> T,
    ) {
        let shape = [
            shape.len() % 3,
            3,
            1 + shape.iter().sum::<usize>() % 9,
            rng.usize(1..70),
        ];
        let x = Tensor::<T>::readable(rng, &shape);
        let singles = Vec::from_iter(x.values().into_iter().map(wide));
        let (singles, gains) = (
            View::new(&singles, &shape).unwrap(),
            moderate(rng, &shape[3..], 2.0),
        );
        let (matrix, filters) = (weights(rng, &[5, shape[3]]), weights(rng, &[4, 3, 1, 1]));
        macro_rules! same {
            ($($pack:expr),+) => {$(
                for (cx, layer) in packed($pack) {
                    let y = layer.forward(&cx, &singles).unwrap();
                    let (shape, expected) = (y.shape().to_vec(), Vec::from_iter(y.into_vec().into_iter().map(narrow)));
                    assert_array(layer.forward_half(&cx, &x.view()).unwrap(), &shape, &expected);
                }
            )+};
        }
        same!(
            |cx: &Context| QLinear::new(cx, &matrix),
            |cx: &Context| QConv2d::new(cx, &filters, Default::default()),
            |cx: &Context| LayerNorm::new(cx, &gains.view(), None, 1e-5),
            |cx: &Context| RmsNorm::new(cx, &gains.view(), 1e-5)
        );
    }
    match rng.bool() {
        true => check(rng, shape, f16::to_f32_const, f16::from_f32_const),
        false => check(rng, shape, bf16::to_f32_const, bf16::from_f32_const),
    }
}
